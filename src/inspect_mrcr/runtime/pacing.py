"""Long rows start one at a time, when Inspect has nothing else to do.

Inspect spends seconds of CPU on each long conversation. Started together, a wave of them would all be in
memory before the first was sent. Requests still overlap fully, since waiting for a server is idle time.
"""

import time

import anyio
from anyio.lowlevel import RunVar

LONG_ROW_TOKENS = 16_384
TICK_SECONDS, IDLE_TICKS = 0.005, 2
# A loop that is never idle, as on an overloaded machine, must not hold a row back for ever.
MOST_TICKS = 40

_turn: RunVar[anyio.Lock] = RunVar("mrcr_turn")  # one for each event loop


async def wait_for_idle_moment() -> None:
    if (turn := _turn.get(None)) is None:
        _turn.set(turn := anyio.Lock())
    async with turn:
        idle = 0
        for _ in range(MOST_TICKS):
            before = time.monotonic()
            await anyio.sleep(TICK_SECONDS)
            idle = idle + 1 if time.monotonic() - before < 4 * TICK_SECONDS else 0
            if idle == IDLE_TICKS:
                break
