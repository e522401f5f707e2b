"""A cap that nobody chose ends a loop, and never an answer that the provider would have allowed."""

import shutil

import pytest
from inspect_ai import score
from inspect_ai.log import read_eval_log
from inspect_ai.model import GenerateConfig, ModelCost, ModelInfo, set_model_info
from support.api_bodies import Failure, Reply
from support.rows import file_of, prose, row_of, task_of
from support.running import STORED, own_task, results, run, scores
from support.servers import HANG

from inspect_mrcr import guarded_generate, mrcr_samples, mrcr_scorer, report_table, resume_runs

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
    server.script = lambda request: Reply(request.answer[:99] + " no" * 900, "length")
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

    def __init__(self, needs, limit=2**20, room=2**21, own_default=512):
        self.needs, self.limit, self.room = needs, limit, room
        self.own_default = own_default
        self.replies = 0

    def __call__(self, request):
        cap = cap_of(request) or self.own_default
        if cap > self.limit:
            return Failure(400, f"`max_tokens` must be less than or equal to `{self.limit}`")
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
        ({"needs": 30_000, "limit": 32_768}, "right_needle", 2),
        ({"needs": 9000, "limit": 16_384}, "right_needle", 2),
        ({"needs": 8000, "room": 15_000}, "right_needle", 2),
        ({"needs": 14_000, "room": 15_000, "own_default": 15_000}, "right_needle", 1),
        ({"needs": 400, "room": 600}, "right_needle", 1),
        ({"needs": 60_000, "limit": 65_536}, "right_needle", 2),
        ({"needs": 60_000, "room": 100_000}, "right_needle", 2),
        ({"needs": 200_000}, "output_cut", 2),
        ({"needs": 60_000, "limit": CAP}, "output_cut", 1),
        ({"needs": 400, "room": 0}, "context_overflow", 0),
    ],
)
def test_a_cut_reply_is_asked_for_once_more_with_as_much_room_as_the_host_allows(server, host, outcome, replies):
    server.script = Reasoner(**host)
    assert results(run(task_of(1), **server.model("together"))) == [outcome]
    assert server.script.replies == replies


@pytest.mark.parametrize(("client", "own_default"), [("fireworks", 2048), ("compatible", 256)])
def test_a_providers_small_default_costs_one_reply_and_later_rows_start_with_more(server, client, own_default):
    server.script = Reasoner(needs=9000, own_default=own_default)
    assert results(run(task_of(3), **server.model(client), max_samples=1)) == ["right_needle"] * 3
    assert caps_sent(server) == [None, CAP, CAP, CAP]


def test_a_cap_that_counts_against_the_rate_limit_gives_way(server):
    server.script = lambda request: Failure(429, "Rate limit is exceeded.") if cap_of(request) else request.answer
    assert results(run(task_of(1), **server.model("azureai"))) == ["right_needle"]
    assert caps_sent(server) == [CAP, None]


@pytest.mark.parametrize(
    ("second", "options", "requests"),
    [
        (HANG, {"model_args": {"client_timeout": 0.2}}, 2),
        (HANG, {"attempt_timeout": 1}, 2),
        (Reply("h", "abort"), {}, 2),
        (Failure(500, "Oops"), {"max_retries": 2}, 4),
    ],
)
def test_if_the_second_try_fails_the_first_reply_stands(server, second, options, requests):
    server.script = lambda request: second if cap_of(request) else Reply(request.answer[:99], "length")
    log = run(task_of(1), **server.model() | options)
    assert results(log) == ["output_cut"]
    assert 0 < scores(log)[0].value < 1
    assert len(server.requests) == requests


def test_a_cut_reply_is_not_scored_for_want_of_credit(server):
    server.script = lambda request: Failure(402, "Pay up") if cap_of(request) else Reply(request.answer[:99], "length")
    assert scores(run(task_of(1), **server.model())) == []


def test_a_reply_that_filled_the_window_is_not_bought_again(server):
    with_window(server, 4096)
    server.script = lambda request: Reply(request.answer[:99], "length", prompt_tokens=4000, output_tokens=96)
    assert results(run(task_of(1), **server.model())) == ["output_cut"]
    assert len(server.requests) == 1


def test_on_mistral_the_count_shows_a_cut(server):
    server.script = lambda request: Reply(request.answer[:-30], output_tokens=(60, 59)[row_of(request)])
    assert results(run(task_of(2), **server.model("mistral"), max_tokens=60)) == ["output_cut", "right_needle"]


@pytest.mark.parametrize("client", ["together", "fireworks", "anthropic"])
def test_in_a_task_of_ones_own_a_cap_that_nobody_chose_gives_no_wrong_score(server, client):
    def outcome(**changes):
        log = run(own_task(mrcr_samples(data=file_of(1)), **changes), **server.model(client))
        regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
        [first], [again] = scores(log), scores(regraded)
        assert (first.reason, first.metadata) == (again.reason, again.metadata)
        return first.reason or first.metadata["outcome"]

    server.script = Reasoner(needs=35_000)
    assert outcome() == "unchosen_cap"
    assert outcome(solver=guarded_generate()) == "right_needle"
    assert outcome(config=GenerateConfig(max_tokens=1000)) == "output_cut"
    server.script = lambda request: Reply(request.prefix + " no" * 900, "length")
    assert outcome() == "loop"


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
        (prose(0, 9000), [CAP, 2 * CAP]),
        (prose(0, 9000) + "No, wait. " * 900, [CAP]),
        ("No, wait. " * 9000, [CAP]),
        ("".join(f"Let me look at message {n} once more. " for n in range(4000)), [CAP]),
    ],
    ids=["long", "thinks and then loops", "loop", "counting"],
)
def test_on_our_own_server_the_cap_ends_only_a_loop(server, reasoning, sent):
    with_window(server, 2**20)
    cut = Reply("", "length", output_tokens=CAP, extra={"reasoning_content": reasoning})
    server.script = lambda request: cut if cap_of(request) == CAP else request.answer
    run(task_of(1), **server.model())
    assert caps_sent(server) == sent


def test_a_run_from_before_the_cap_is_finished_as_one_run(server):
    shutil.copytree(STORED / "sweep", "logs")
    with_window(server, 2**20)
    [line] = resume_runs("logs", model_base_url=f"{server.url}/v1")
    assert line.lacking == 0
    assert caps_sent(server) == [CAP]
    assert report_table("logs")["line"].nunique() == 1
