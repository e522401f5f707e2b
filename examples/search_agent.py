"""Hide the chat, and give the model tools to search and read it.

inspect eval inspect_mrcr/mrcr --solver examples/search_agent.py --turn-limit 20 --model ...
"""

from inspect_ai.model import ChatMessageSystem
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolDef, ToolError

from inspect_mrcr import guarded_generate

INSTRUCTIONS = "The user's question is about an earlier chat, which you can search and read with your tools."


@solver
def search_agent() -> Solver:
    ask_model = guarded_generate()

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        _, *chat, question = state.messages
        requests, replies = chat[::2], chat[1::2]

        async def search(words: str) -> str:
            """List the numbers of the turns whose request holds some words, in order.

            Args:
                words: Such as "poem about owls".
            """
            found = (f"{turn}: {ask.text}" for turn, ask in enumerate(requests) if words.lower() in ask.text.lower())
            return "\n".join(found) or "No request holds those words."

        async def read(turn: int) -> str:
            """Give the reply of one turn.

            Args:
                turn: Its number.
            """
            if not 0 <= turn < len(replies):
                raise ToolError("There is no such turn.")
            return replies[turn].text

        state.messages = [ChatMessageSystem(content=INSTRUCTIONS), question]
        state.tools = [ToolDef(search).as_tool(), ToolDef(read).as_tool()]
        return await ask_model(state, generate)  # which runs the tools until the model answers

    return solve
