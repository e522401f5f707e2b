"""Sends a run's rows so that what they repeat is read from the provider's cache, and nothing else is written to it."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from inspect_ai.log import EvalSpec
from inspect_ai.model import ChatMessage, Model, ModelOutput

from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.inspect_adapter.attempts import Attempt, hand_over_calls
from inspect_mrcr.inspect_adapter.batcher import first_attempt
from inspect_mrcr.inspect_adapter.provider_settings import chosen_cache_lifetime, for_an_hour
from inspect_mrcr.inspect_adapter.running_eval import Start
from inspect_mrcr.inspect_adapter.versions import broken_assumption
from inspect_mrcr.options.task_options import RunOptions
from inspect_mrcr.providers.caching import Caching, Reuse, caching_of, mark_for_cache
from inspect_mrcr.providers.model_facts import server_name, token_ratio
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.prompt_cuts import PromptCounts, PromptSize
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.runtime.batches import Batches, Batching
from inspect_mrcr.runtime.meter import Meter, RowMeter
from inspect_mrcr.runtime.queueing import (
    LONG_ROW_TOKENS,
    ChatQueue,
    Release,
    TokenLimiter,
    shared_by_runs,
    wait_for_idle_moment,
)
from inspect_mrcr.runtime.request_history import RequestHistory
from inspect_mrcr.runtime.retries import RetryPolicy, applying
from inspect_mrcr.runtime.servers.discovery import ServerLookup
from inspect_mrcr.runtime.servers.server import ONE_AT_A_TIME
from inspect_mrcr.scoring.request_checks import note_count

# Where Inspect's adaptive concurrency starts.
USUAL_CONNECTIONS = 20
# With --batch, Inspect would start every row at once. A row that has started takes about 45 bytes a token.
BATCHED_TOKENS_IN_MEMORY = 40_000_000
MISSES_BEFORE_WARNING = 3
NO_CACHE_HITS = (
    "The server reports no cache hits, so each repeat of a chat may be paid for in full. Turn on its "
    "prefix cache (vLLM reports hits only with --enable-prompt-tokens-details)."
)
UNASKED_WRITES = (
    "The provider is writing whole prompts to its cache, which may cost a quarter more, and none is sent twice. "
    "That can't be turned off at this address. Allow for the cost, or use the API of the model's maker."
)

PromptOf = Callable[[Entry], list[ChatMessage]]


@dataclass
class _Turn:
    policy: RetryPolicy
    releases: list[Release] = field(default_factory=list)
    expects_hit: bool = False


class Scheduler:
    def __init__(
        self,
        task: EvalSpec,
        model: Model,
        entries: dict[str, Entry],
        requests: dict[str, int],
        options: RunOptions,
        lookup: ServerLookup,
        meter: Meter,
        warn: Callable[[str], None],
        batches: Batches | None,
        prompt_of: PromptOf | None,
    ) -> None:
        """`requests` is how many epochs each row has to run. `prompt_of` is given if it is sure what a row sends."""
        config = task.model_generate_config
        goes_singly = lookup.server.kind in ONE_AT_A_TIME and not config.max_connections
        connections = 1 if goes_singly else config.max_connections or USUAL_CONNECTIONS
        only_slot = shared_by_runs(f"rows at {server_name(model)}", lambda: anyio.Semaphore(1))
        self._only_slot = only_slot if goes_singly else None
        self._model = model
        self._lookup = lookup
        self.meter = meter
        self.batches, self.is_batched = batches, bool(batches)
        self._prompt_of = prompt_of
        self._entries = entries
        self._batch_tokens = options.batch_tokens
        self._history = RequestHistory(warn)
        self.outage = self._history.outage
        self._prompt_counts = PromptCounts()
        self._turns: dict[tuple[str, int], _Turn] = {}
        self._hits = self._misses = 0
        self._questions = Counter(entries[row].chat for row in requests)
        has_one_chat_open = options.chats_ahead == 0 and len(self._questions) < len(requests)
        self._queue = ChatQueue(most_open=1 if has_one_chat_open else connections)
        self._requests = requests
        self._rows_ahead = min(options.chats_ahead, connections - 1)

    def starting_order(self, start: Start) -> tuple[int, int]:
        """A row's epochs run together, while it is cached. Its first goes some rows ahead, to write that cache."""
        place, epoch = start
        return place if epoch == 1 else place + self._rows_ahead, epoch

    async def wait_for_turn(self, row: str, epoch: int) -> None:
        """The caller must call `release` afterwards, whatever happens."""
        if (row, epoch) in self._turns:
            return
        entry = self._entries[row]
        policy = RetryPolicy(self._model, self._history, self._lookup, entry.answer_tokens)
        hand_over_calls(policy.intercept)
        turn = self._turns[row, epoch] = _Turn(policy)
        if self._batch_tokens:
            # The limit is the account's, and is in the model's own tokens.
            enqueued = shared_by_runs(f"tokens enqueued for {self._model}", TokenLimiter)
            limit = self._batch_tokens / token_ratio(str(self._model))[1]
            await enqueued.enter(entry.prompt_tokens, limit, turn.releases)
        if self.batches:
            await self._wait_for_batch(self.batches, entry, epoch, turn)
        if self._is_repeated(entry):
            turn.expects_hit = await self._queue.enter(entry.chat, turn.releases)
        if self._only_slot:
            await self._only_slot.acquire()
            turn.releases.append(self._only_slot.release)
        if entry.prompt_tokens > LONG_ROW_TOKENS:
            await wait_for_idle_moment()

    async def _wait_for_batch(self, batches: Batches, entry: Entry, epoch: int, turn: _Turn) -> None:
        turn.policy.batching = batches.for_row((entry.id, epoch))
        prompt_of = self._prompt_of

        async def rehearse(batching: Batching) -> None:
            if prompt_of and (attempt := await first_attempt(self._model, prompt_of(entry))):
                prepare = partial(self._prepare, entry, self._reuse(entry, attempt.characters))
                await replace(turn.policy, prepare=prepare).rehearse(attempt, batching)

        if not self.meter.has_budget:  # a budget is asked only once the row has started
            await batches.send_ahead((entry.id, epoch), rehearse)
        in_memory = shared_by_runs("batched tokens in memory", TokenLimiter)
        await in_memory.enter(entry.prompt_tokens, BATCHED_TOKENS_IN_MEMORY, turn.releases)

    def release(self, row: str, epoch: int) -> list[Usage]:
        """Ends the row's turn, and returns what its attempts used."""
        if not (turn := self._turns.pop((row, epoch), None)):
            return []
        for release in turn.releases:
            release()
        return turn.policy.row_meter.attempts

    def apply_policy(self, entry: Entry, epoch: int, characters: int) -> RetryPolicy:
        """Sets up the retries, the metering and the caching of the row's requests, until `release` is called."""
        if not (turn := self._turns.get((entry.id, epoch))):
            raise broken_assumption("asks before it starts each row")
        reuse = self._reuse(entry, characters)
        lifetime = chosen_cache_lifetime(self._model)
        lasts_an_hour = lifetime == "1h" if lifetime else self._wants_an_hour(entry, reuse)
        template = Usage(str(self._model), is_batched=self.is_batched, cache_lasts_an_hour=lasts_an_hour)
        policy = turn.policy
        policy.row_meter = RowMeter(self.meter, template, tokens_per_character=entry.prompt_tokens / max(1, characters))
        policy.prepare = partial(self._prepare, entry, reuse)
        policy.on_reply = partial(self._note_reply, entry, reuse, turn.expects_hit)
        applied = ExitStack()
        turn.releases.append(applied.close)
        return applied.enter_context(applying(policy))

    def _reuse(self, entry: Entry, characters: int) -> Reuse:
        has_other_questions = self._questions[entry.chat] > 1
        return Reuse(entry.chat, entry.question, characters, self._is_repeated(entry), has_other_questions)

    def _wants_an_hour(self, entry: Entry, reuse: Reuse) -> bool:
        caching = caching_of(str(self._model), entry.prompt_tokens, is_one_message=False)
        return reuse.is_repeated and caching is Caching.SURE_FOR_AN_HOUR

    def _prepare(self, entry: Entry, reuse: Reuse, attempt: Attempt) -> Attempt:
        messages, config = mark_for_cache(self._model, reuse, attempt.messages, attempt.config)
        attempt = replace(attempt, messages=messages, config=config)
        return for_an_hour(attempt, self._model) if self._wants_an_hour(entry, reuse) else attempt

    def _is_repeated(self, entry: Entry) -> bool:
        """A batch's requests run in any order, so each might pay to write a cache that none of them reads."""
        is_repeated = self._questions[entry.chat] > 1 or self._requests[entry.id] > 1
        return is_repeated and not self.is_batched

    def _note_reply(self, entry: Entry, reuse: Reuse, expects_hit: bool, attempt: Attempt, output: ModelOutput) -> None:
        counted = counted_prompt_tokens(output.usage)
        prompt = PromptSize.of_request(attempt.characters, reuse.characters, entry.prompt_tokens, counted, entry.chat)
        note_count(output, prompt, self._prompt_counts, self._lookup.server.window)
        if not attempt.tools:  # the definitions of tools are counted too, and are not in the size
            self._prompt_counts.add(prompt)
        if self._is_repeated(entry):
            self._queue.note_cached(entry.chat)
        if not (usage := output.usage):
            return
        reports_hits = self._lookup.server.kind not in (ServerKind.OLLAMA, ServerKind.TRANSFORMERS)
        if expects_hit and reports_hits and self._model.config.cache_prompt is not False:
            self._hits += bool(usage.input_tokens_cache_read)
            self._misses += not usage.input_tokens_cache_read
            if self._misses >= MISSES_BEFORE_WARNING and not self._hits:
                self._history.warn(NO_CACHE_HITS)
        is_unasked = not reuse.is_repeated and not self._model.config.cache_prompt
        is_written = 2 * (usage.input_tokens_cache_write or 0) > entry.prompt_tokens
        if is_unasked and is_written and not self._history.explicit_mode.will_stop_writes():
            self._history.warn(UNASKED_WRITES)
