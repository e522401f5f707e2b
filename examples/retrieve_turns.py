"""Keep only the turns whose requests share the most words with the question, in their order.

inspect eval inspect_mrcr/mrcr --solver examples/retrieve_turns.py -S turns=20 --model ...
"""

import re

from inspect_ai.solver import Generate, Solver, TaskState, solver

from inspect_mrcr import guarded_generate


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


@solver
def retrieve_turns(turns: int = 20) -> Solver:
    ask_model = guarded_generate()

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        opening, *chat, question = state.messages
        asked = words(question.text)
        best = sorted(range(0, len(chat), 2), key=lambda place: -len(words(chat[place].text) & asked))[:turns]
        state.messages = [
            opening,
            *(message for place in sorted(best) for message in chat[place : place + 2]),
            question,
        ]
        return await ask_model(state, generate)

    return solve
