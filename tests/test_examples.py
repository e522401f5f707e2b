"""The methods under examples/."""

import json
import re

from inspect_ai.solver import SolverSpec
from support.api_bodies import Reply
from support.rows import make_row, write_rows
from support.running import ROOT, panel, run

from inspect_mrcr import mrcr, report_table, write_report


def example(name, **arguments):
    return SolverSpec(str(ROOT / "examples" / f"{name}.py"), arguments, arguments)


def test_cutting_the_middle_fits_the_window_and_hides_needles(server):
    server.script = lambda request: Reply(request.prefix, prompt_tokens=request.size // 3)
    log = run(
        mrcr(8, data="demo", bins="16k-32k", per_bin=2), **server.model(), solver=example("cut_middle", tokens=5000)
    )
    assert server.requests
    assert all(15_000 < request.size < 30_000 for request in server.requests)
    assert panel(log)["needle_visible"] < 1
    assert "prompt_cut" not in panel(log)


def test_retrieval_keeps_the_needles():
    log = run(mrcr(8, data="demo", bins="16k-32k", per_bin=2), solver=example("retrieve_turns", turns=10))
    assert panel(log)["mean"] == 1
    assert {len(sample.messages) for sample in log.samples} == {23}


def test_the_agent_searches_and_reads_and_the_report_says_that_it_had_tools(server):
    def call(name, **arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        return Reply(
            "", stop="tool_calls", extra={"tool_calls": [{"id": name, "type": "function", "function": function}]}
        )

    def script(request):
        if len(request.messages) == 2:
            return call("search", words="poem about owls")
        if len(request.messages) == 4:
            return call("read", turn=int(re.findall(r"(\d+):", request.question)[2]))
        return f"h000000000{request.question}"

    server.script = script
    task = mrcr(data=write_rows("rows.jsonl", [make_row(0, 4, asked=3)]))
    assert panel(run(task, **server.model(), solver=example("search_agent")))["right_needle"] == 1
    assert report_table("logs")["used_tools"].all()
    assert "had tools" in write_report("logs", format="md")
