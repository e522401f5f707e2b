"""Fit a window by cutting out the middle of the chat.

inspect eval inspect_mrcr/mrcr --solver examples/cut_middle.py -S tokens=100000 --model ...
"""

from inspect_ai.solver import Generate, Solver, TaskState, solver

from inspect_mrcr import guarded_generate


@solver
def cut_middle(tokens: int = 100_000) -> Solver:
    ask_model = guarded_generate()

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        opening, *turns, question = state.messages
        pairs = [turns[start : start + 2] for start in range(0, len(turns), 2)]
        # Whole turns go, so the size is estimated from the share of them that is kept.
        keep = int(len(pairs) * tokens / state.metadata["prompt_tokens"])
        if keep < len(pairs):
            kept = pairs[: keep // 2] + pairs[len(pairs) - keep // 2 :]
            state.messages = [opening, *(message for pair in kept for message in pair), question]
        return await ask_model(state, generate)

    return solve
