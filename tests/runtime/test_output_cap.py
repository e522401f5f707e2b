"""A cap that nobody chose ends a loop, and never an answer that the provider would have allowed."""

import shutil

import pytest
from inspect_ai.model import ModelCost, ModelInfo, set_model_info
from support.api_bodies import Failure, Reply
from support.rows import prose, row_of, task_of
from support.running import STORED, results, run, scores

from inspect_mrcr import report_table, resume_runs

CAP = 40_960


def with_window(server, window):
    server.pages = {"/v1/models": {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": window}]}}


def cap_of(request):
    return request.body.get("max_tokens") or request.body.get("max_completion_tokens")


def caps_sent(server):
    return list(map(cap_of, server.requests))


@pytest.mark.parametrize(
    ("window", "max_tokens", "sent"), [(2**20, None, CAP), (2**20, 99_000, 99_000), (32_768, None, None)]
)
def test_our_own_server_gets_a_cap_unless_the_user_or_the_window_sets_one(server, window, max_tokens, sent):
    with_window(server, window)
    server.script = lambda request: Reply(request.answer[:99], "length")
    log = run(task_of(1), **server.model(), max_tokens=max_tokens)
    assert caps_sent(server) == [sent]
    assert log.plan.config.max_tokens == max_tokens
    assert ("40,960" in scores(log)[0].explanation) == (sent == CAP)


@pytest.mark.parametrize(
    ("behind", "sent"), [("hosted_vllm/m", CAP), ("anthropic/claude-opus-4-7", None), (None, None)]
)
def test_behind_a_gateway_only_our_own_server_gets_a_cap(server, behind, sent):
    routes = [{"model_name": "m", "litellm_params": {"model": behind}}] if behind else []
    server.pages = {"/model/info": {"data": routes}}
    run(task_of(1), **server.model())
    assert caps_sent(server) == [sent]


@pytest.mark.parametrize("client", ["compatible", "vllm", "sglang"])
def test_the_cap_makes_no_row_overflow(server, client):
    refusals = [
        Failure(400, "This model's maximum context length is 65536 tokens. However, you requested 70000 tokens."),
        Failure(400, "max_tokens=40960 cannot be greater than max_model_len=12288."),
        Failure(400, "'max_tokens' or 'max_completion_tokens' is too large: 40960."),
        Failure(500, "Requested token count exceeds the model's maximum context length of 65536 tokens."),
        Failure(422, "Words that nobody has seen"),
    ]

    def script(request):
        if row_of(request) == len(refusals):
            return Failure(400, "Request prompt exceeds the KV memory budget")
        return refusals[row_of(request)] if request.body.get("max_tokens") else request.answer

    with_window(server, 65_536)
    server.script = script
    log = run(task_of(len(refusals) + 1), **server.model(client), max_retries=0)
    assert results(log) == ["right_needle"] * len(refusals) + ["context_overflow"]


class Reasoner:
    """A perfect model that needs some tokens of output, at a host with a limit on them and a window."""

    def __init__(self, needs, limit=2**20, room=2**21, names_limit=True, own_default=512):
        self.needs, self.limit, self.room = needs, limit, room
        self.names_limit, self.own_default = names_limit, own_default
        self.replies = 0

    def __call__(self, request):
        cap = cap_of(request) or self.own_default
        if cap > self.limit:
            most = f"less than or equal to `{self.limit}`" if self.names_limit else "lower"
            return Failure(400, f"`max_tokens` must be {most}")
        if cap > self.room:
            return Failure(400, "`inputs` tokens + `max_new_tokens` must be <= 131073.")
        self.replies += 1
        if cap < self.needs:
            return Reply("", "length", output_tokens=cap, reasoning_tokens=cap)
        return Reply(request.answer, output_tokens=self.needs)


@pytest.mark.parametrize("client", ["together", "groq", "cloudflare", "azureai"])
def test_inspects_cap_of_2048_cuts_no_answer_but_the_users_does(server, client):
    server.script = Reasoner(needs=9000)
    assert results(run(task_of(1), **server.model(client))) == ["right_needle"]
    assert results(run(task_of(1), **server.model(client), max_tokens=2048)) == ["output_cut"]
    assert caps_sent(server) == [CAP, 2048]


@pytest.mark.parametrize(
    ("host", "outcome", "replies"),
    [
        ({"needs": 30_000, "limit": 32_768}, "right_needle", 1),
        ({"needs": 9000, "limit": 16_384, "names_limit": False}, "right_needle", 1),
        ({"needs": 9000, "room": 15_000}, "right_needle", 1),
        ({"needs": 14_000, "room": 15_000, "own_default": 15_000}, "right_needle", 2),
        ({"needs": 400, "room": 600}, "right_needle", 1),
        ({"needs": 60_000, "limit": 65_536}, "right_needle", 2),
        ({"needs": 60_000, "room": 100_000}, "right_needle", 2),
        ({"needs": 60_000, "limit": 32_768}, "output_cut", 1),
        ({"needs": 60_000, "room": 15_000}, "output_cut", 2),
        ({"needs": 400, "room": 0}, "context_overflow", 0),
    ],
)
def test_the_cap_is_the_most_that_the_host_allows(server, host, outcome, replies):
    server.script = Reasoner(**host)
    assert results(run(task_of(1), **server.model("together"))) == [outcome]
    assert server.script.replies == replies


def test_a_run_learns_the_limit_and_what_overflows(server):
    server.script = Reasoner(needs=9000, limit=32_768)
    run(task_of(3), **server.model("together"), max_samples=1)
    assert caps_sent(server) == [CAP, 32_768, 32_768, 32_768]

    server.script, server.requests = Reasoner(needs=400, room=0), []
    run(task_of(1), **server.model("together"), epochs=2, max_samples=1)
    assert caps_sent(server)[-3:] == [None, 2048, None]


def test_claude_gets_more_than_inspects_default_only_once_that_has_cut_a_reply(server):
    server.script = Reasoner(needs=60_000, limit=64_000)
    assert results(run(task_of(1), **server.model("anthropic"))) == ["right_needle"]
    assert caps_sent(server)[0] == 32_000
    assert caps_sent(server)[-1] == 64_000


def test_a_reply_that_was_cut_is_on_the_bill_at_the_price_that_the_run_was_given(server):
    server.script = Reasoner(needs=60_000)
    cost = ModelCost(input=1, output=1, input_cache_read=1, input_cache_write=1)
    set_model_info("together/lab/priced", ModelInfo(cost=cost))
    run(task_of(1), **server.model("together", name="priced"))
    tokens = 2 * (server.requests[0].size // 2) + CAP + 60_000
    assert report_table("logs")["dollars"].iloc[-1] == pytest.approx(tokens / 1e6)


def test_a_reply_that_was_cut_is_not_bought_again_when_the_next_try_fails(server):
    reasoner = Reasoner(needs=60_000)
    server.script = lambda request: Failure(503, "Busy") if len(server.requests) == 2 else reasoner(request)
    assert results(run(task_of(1), **server.model("together"))) == ["right_needle"]
    assert reasoner.replies == 2


@pytest.mark.parametrize(
    ("reasoning", "sent"),
    [
        (prose(0, 9000), [CAP, None]),
        ("No, wait. " * 9000, [CAP]),
        ("".join(f"Let me look at message {n} once more. " for n in range(4000)), [CAP]),
    ],
    ids=["long", "loop", "counting"],
)
def test_on_our_own_server_the_cap_ends_only_a_loop(server, reasoning, sent):
    with_window(server, 2**20)
    cut = Reply("", "length", output_tokens=CAP, extra={"reasoning_content": reasoning})
    server.script = lambda request: cut if cap_of(request) else request.answer
    run(task_of(1), **server.model())
    assert caps_sent(server) == sent


def test_a_run_from_before_the_cap_is_finished_as_one_run(server):
    shutil.copytree(STORED / "sweep", "logs")
    with_window(server, 2**20)
    [line] = resume_runs("logs", model_base_url=f"{server.url}/v1")
    assert line.lacking == 0
    assert caps_sent(server) == [CAP]
    assert report_table("logs")["line"].nunique() == 1
