"""`mrcr compare` with a server's address as a side."""

import re
import shlex
import shutil
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest
from inspect_ai.solver import generate, system_message
from support.processes import Command
from support.rows import file_of, make_row, row_of, rows_in_bins, write_rows
from support.running import PLENTY, mrcr_command, run, save_table
from support.servers import BAD_LUCK, HANG, FileServer, ModelServer

from inspect_mrcr import MrcrError, compare_runs, mrcr, report_rows
from inspect_mrcr.rules.protocols import OPENAI_COMMITS

TOP_UP = ["--top-up", "--budget-time", "1h"]


def offer(server, *names, window=65_536):
    server.pages["/v1/models"] = {"data": [{"id": name, "max_model_len": window} for name in names]}
    return f"{server.url}/v1"


@pytest.fixture
def other():
    with ModelServer() as running:
        yield running


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setattr("inspect_mrcr.toolbox.synthesis.gate_set.ROWS_PER_BIN", 24)
    rows = [make_row(seed, needles=8, others=12) for seed in range(10)]
    content = Path(write_rows("official.parquet", rows)).read_bytes()
    folder = f"/datasets/openai/mrcr/resolve/{OPENAI_COMMITS['fixed']}/8needle"
    with FileServer({f"{folder}/8needle_{half}.parquet": content for half in (0, 1)}) as files:
        files.stand_in_for_hub(monkeypatch, tmp_path / "hub")
        yield files


def test_two_addresses_and_then_a_saved_table_on_a_machine_with_no_set(server, other, hub, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-gateway-key: hosted")
    monkeypatch.setenv("OPENAI_API_KEY", "hosted")
    old, new = offer(server, "fp16", window=11_000), offer(other, "awq:4bit", window=20_000)
    first = mrcr_command("compare", old, new.removesuffix("/v1"), "--margin", 0.7, *TOP_UP)
    assert first.exit_code == 0
    assert "The 4k-8k bin went from 1.000 to 1.000" in first.stdout
    assert {request.body["model"] for request in other.requests} == {"awq:4bit"}
    assert "hosted" not in "".join(str(request.headers) for request in server.requests + other.requests)

    [baseline] = Path("logs/gate").glob("*/baseline")
    save_table(baseline)
    shutil.rmtree("logs")
    sent = len(server.requests)
    monkeypatch.setattr("pyarrow.parquet.ParquetWriter.__init__", with_other_bytes())
    monkeypatch.setenv("MRCR_SERVER_API_KEY", "own")
    other.script = lambda request: "No."
    assert mrcr_command("compare", "baseline.csv", offer(other, "tonight"), *TOP_UP).exit_code == 1
    assert other.requests[-1].headers["authorization"] == "Bearer own"
    assert len(server.requests) == sent


def test_without_the_hub_it_says_how_to_make_a_set_offline(server, other, hub):
    hub.status = 404
    with pytest.raises(MrcrError, match=r"mrcr generate gate\.parquet --needles 8 --bins 4k-64k"):
        compare_runs(offer(server, "m"), offer(other, "m"), **PLENTY)


def with_other_bytes():
    """As another version of pyarrow would write."""
    from pyarrow.parquet import ParquetWriter

    usual = ParquetWriter.__init__
    return lambda *args, **options: usual(*args, **options | {"compression": "snappy"})


def test_two_servers_work_at_the_same_time(server, other):
    """Each answers its second row only once the other has been asked for its own."""
    both_are_asked = threading.Barrier(2)

    def meeting(own):
        def script(request):
            if len(own.requests) == 2:
                both_are_asked.wait(timeout=30)
            return request.answer

        return script

    for folder, each in {"old": server, "new": other}.items():
        each.script = meeting(each)
        run(mrcr(data=file_of(6)), **each.model(), limit=1, max_connections=1, log_dir=folder)
    assert compare_runs("old", "new", margin=0.6, **PLENTY).verdict == "pass"
    assert not both_are_asked.broken
    for folder, each in {"old": server, "new": other}.items():
        assert set(report_rows(folder)["address"]) == {f"{each.url}/v1"}


@pytest.mark.parametrize("baseline", ["old", "baseline.csv"])
def test_an_address_is_run_anew_on_the_other_sides_set_and_settings(server, baseline):
    data = write_rows("set.parquet", rows_in_bins([6, 1]))
    settings = {"max_tokens": 700, "temperature": 0.5, "extra_body": {"top_k": 3}}
    run(mrcr(data=data, bins="4k-8k"), **server.model("vllm"), **settings, log_dir="old")
    save_table("old")
    address, asked = offer(server, "m"), server.requests[0].body
    for _ in range(2):
        server.requests = []
        assert compare_runs(baseline, address, margin=0.6, log_dir="nights", **PLENTY).verdict == "pass"
        assert server.rows_sent == [1, 2, 3, 4, 5, 6]
    assert len(list(Path("nights").iterdir())) == 2
    for name in ("temperature", "top_k", "max_tokens"):
        assert server.requests[0].body[name] == asked[name]
    assert [m["role"] for m in server.requests[0].messages] == [m["role"] for m in asked["messages"]]


def test_the_printed_command_goes_on_with_the_same_runs_and_prices(server, other):
    flags = ["--data", file_of(14), "--margin", 0.3, "--price", "100,0", "--top-up", "--budget", 0.5]
    stopped = mrcr_command("compare", offer(server, "m"), offer(other, "m"), *flags)
    assert stopped.exit_code == 3
    assert mrcr_command(*shlex.split(stopped.stdout.splitlines()[-1])[1:]).exit_code == 0
    assert max(Counter(server.rows_sent).values()) == 1


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 2), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_command_that_is_stopped_has_said_how_to_go_on(server, other, stop, status):
    other.script = lambda request: HANG if len(other.requests) > 1 else request.answer
    addresses = offer(server, "m"), offer(other, "m")
    command = Command("mrcr", "compare", *addresses, "--data", file_of(6), "--margin", 0.6, *TOP_UP)
    command.wait_until(lambda: len(other.requests) > 1 and len(server.requests) > 1)
    found, output = command.stop(stop)
    assert found == status
    assert "same command" not in output
    other.script = lambda request: request.answer
    assert mrcr_command(*shlex.split(re.findall("mrcr (compare .*)", output)[-1])).exit_code == 0
    assert len(list(Path("logs").rglob("*.eval"))) == 2


def test_a_stop_during_the_first_row_is_an_error_and_no_verdict(server, other):
    server.script = lambda request: HANG
    command = Command("mrcr", "compare", offer(server, "m"), offer(other, "m"), "--data", file_of(1), *TOP_UP)
    command.wait_until(lambda: server.requests)
    status, output = command.stop(signal.SIGTERM)
    assert status == 2
    assert "Traceback" not in output


def test_an_error_in_mid_run_says_how_to_go_on(server, other):
    other.script = lambda request: BAD_LUCK if row_of(request) == 3 and len(other.requests) > 1 else request.answer
    with pytest.raises(MrcrError, match=r"(?s)keep failing.*mrcr compare logs/gate/\S+/baseline logs/gate"):
        compare_runs(offer(server, "m"), offer(other, "m"), data=file_of(6), **PLENTY)


def test_a_model_is_chosen_only_where_several_are_offered(server, other):
    addresses = offer(server, "base"), offer(other, "base", "lora")
    with pytest.raises(MrcrError, match=r"offers base, lora\. Choose one with --model"):
        compare_runs(*addresses, **PLENTY)
    compare_runs(*addresses, model="lora", data=file_of(1), **PLENTY)
    assert [each.requests[0].body["model"] for each in (server, other)] == ["base", "lora"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("OLD NEW", "Add --top-up"),
        ("OLD OLD/ TOP_UP", "--same-server"),
        ("OLD NEW TOP_UP --model typo", "offers m"),
        ("OLD NEW TOP_UP --bins 128k-256k", "window of 65,536"),
        ("OLD NEW/other TOP_UP", "lists no model"),
        ("OLD NEW?key=secret TOP_UP", "MRCR_SERVER_API_KEY"),
        ("old new --bins 4k-8k", "is for a side that is an address"),
    ],
)
def test_what_is_refused_before_any_row_is_sent(server, other, arguments, words):
    for name, value in {"OLD": offer(server, "m"), "NEW": offer(other, "m"), "TOP_UP": " ".join(TOP_UP)}.items():
        arguments = arguments.replace(name, value)
    refused = mrcr_command("compare", *arguments.split())
    assert refused.exit_code == 2
    assert words in refused.stderr
    assert "secret" not in refused.output
    assert server.requests == other.requests == []


def test_a_side_whose_set_or_settings_cannot_be_repeated_is_refused(server):
    run(mrcr(data=file_of(1)), solver=[system_message("Be exact."), generate()], log_dir="solver")
    run(mrcr(data="rows.jsonl"), log_dir="plain")
    address, another_set = offer(server, "m"), write_rows("other.jsonl", [make_row(9)])
    with pytest.raises(MrcrError, match="ran with solver"):
        compare_runs("solver", address, **PLENTY)
    with pytest.raises(MrcrError, match="Give it with --data"):
        compare_runs(save_table("plain"), address, **PLENTY)
    with pytest.raises(MrcrError, match="is not the set"):
        compare_runs("baseline.csv", address, data=another_set, **PLENTY)
    assert server.requests == []
