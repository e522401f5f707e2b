"""Someone else's log is only data."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from inspect_ai import task_with
from inspect_ai.log import list_eval_logs, read_eval_log, write_eval_log
from inspect_ai.model import ModelConfig, get_model
from inspect_ai.solver import generate, system_message
from support.processes import shell
from support.rows import file_of
from support.running import keep_last, mrcr_command, run, run_with_row_1_failing
from support.servers import BAD_LUCK, ModelServer

from inspect_mrcr import MrcrError, compare_runs, mrcr, resume_runs

SOLVER = """
from pathlib import Path
from inspect_ai.solver import generate, solver

Path("imported").touch()

@solver
def theirs():
    return generate()
"""


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "my home"))


@pytest.fixture
def as_someone_else(monkeypatch, tmp_path):
    @contextmanager
    def in_their_home():
        with monkeypatch.context() as changes:
            changes.setenv("XDG_CONFIG_HOME", str(tmp_path / "their home"))
            yield

    return in_their_home


def edit_log(folder="logs", **changes):
    [location] = list_eval_logs(folder)
    log = read_eval_log(location)
    log.eval = log.eval.model_copy(update=changes)
    write_eval_log(log, location.name)


def assert_stopped(server, wanted, *command):
    server.requests, server.pages_asked = [], []
    stopped = mrcr_command(*command or ("resume", "logs"))
    assert stopped.exit_code == 2
    assert wanted in stopped.stderr
    assert "add --trust" in stopped.stderr
    assert server.requests + server.pages_asked == []


def run_with_solver_file(server):
    Path("solver.py").write_text(SOLVER, encoding="utf-8")
    server.script = lambda request: BAD_LUCK
    shell("inspect", "eval", "inspect_mrcr/mrcr", "-T", f"data={file_of(1)}", *server.flags(), "--solver", "solver.py")
    Path("imported").unlink()
    server.fail_rows()


def test_their_address_gets_no_key_until_it_is_trusted_and_then_for_good(server, as_someone_else, monkeypatch):
    with as_someone_else():
        run_with_row_1_failing(server)
    with ModelServer() as mine:
        monkeypatch.setenv("LOCAL_BASE_URL", f"{mine.url}/v1")
        assert_stopped(server, f"send your key for openai-api/local to {server.url}/v1")
        assert_stopped(server, "send your key", "resume", "logs", "--force")
        assert mine.requests == []
    assert "add --trust" in mrcr_command("resume", "logs", "--dry-run").stderr
    assert mrcr_command("resume", "logs", "--trust").exit_code == 0
    assert resume_runs("logs", epochs=2)[0].lacking == 0


@pytest.mark.parametrize("way", ["typed", "in the environment", "run before"])
def test_an_address_that_the_user_has_chosen_needs_no_flag(server, as_someone_else, monkeypatch, way):
    with as_someone_else():
        run_with_row_1_failing(server)
    if way == "in the environment":
        monkeypatch.setenv("LOCAL_BASE_URL", f"{server.url}/v1/")
    if way == "run before":
        run(mrcr(2, data="demo"), **server.model(name="another"), limit=1, log_dir="other")
    assert resume_runs("logs", model_base_url=f"{server.url}/v1" if way == "typed" else None)[0].lacking == 0


def test_a_log_cant_choose_another_key_for_an_address_that_is_trusted(server, monkeypatch):
    run_with_row_1_failing(server)
    monkeypatch.setenv("LOCAL_BASE_URL", f"{server.url}/v1")
    edit_log(model="openai-api/anthropic/m")
    assert_stopped(server, "send your key for openai-api/anthropic")


@pytest.mark.parametrize(
    ("model", "address", "arguments", "wanted"),
    [
        ("openai/gpt-4.1", None, {"responses_api": False, "client_timeout": 9}, None),
        ("openai/gpt-4.1", "https://api.openai.com/v1", {}, None),
        ("openai-api/together/m", "https://api.together.xyz/v1", {}, None),
        ("ollama/m", "http://localhost:11434/v1", {}, None),
        ("openai/gpt-4.1", "http://api.openai.com/v1", {}, "send your key"),
        ("openai/gpt-4.1", "https://api.openai.com.invalid/v1", {}, "send your key"),
        ("openai-api/anthropic/m", "https://api.openai.com/v1", {}, "send your key"),
        ("openai/azure/m", "https://theirs.openai.azure.invalid", {}, "send your key"),
        ("bedrock/m", None, {"endpoint_url": "https://host.invalid"}, "-M endpoint_url=https://host.invalid"),
        ("vllm/m", None, {"port": 9}, "-M port=9"),
        ("hf/lab/m", None, {}, "load hf/lab/m on this machine"),
        ("hf/lab/m", None, {"trust_remote_code": True}, "-M trust_remote_code=True"),
    ],
)
def test_what_a_dry_run_says_of_each_model(server, model, address, arguments, wanted):
    run_with_row_1_failing(server)
    edit_log(model=model, model_base_url=address, model_args=arguments)
    said = mrcr_command("resume", "logs", "--dry-run").stderr
    assert "1 to send" in said
    assert ("add --trust" in said) == bool(wanted)
    assert (wanted or "") in said


def test_their_solver_is_not_imported_until_it_is_trusted(server, as_someone_else, monkeypatch):
    with as_someone_else():
        run_with_solver_file(server)
    monkeypatch.setenv("LOCAL_BASE_URL", f"{server.url}/v1")
    assert_stopped(server, f"run the code in {Path('solver.py').absolute()}")
    mrcr_command("resume", "logs", "--dry-run")
    assert not Path("imported").exists()
    assert resume_runs("logs", trust=True)[0].lacking == 0
    assert Path("imported").exists()


@pytest.mark.parametrize("change", ["edited", "moved", "resumed elsewhere"])
def test_your_own_solver_needs_no_flag_on_another_node(server, monkeypatch, change):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    run_with_solver_file(server)
    if change == "edited":
        Path("solver.py").write_text(f"{SOLVER}\n# mended\n", encoding="utf-8")
    monkeypatch.chdir("..")
    logs = "project/logs"
    if change == "moved":
        logs = f"{shutil.move('project', 'renamed')}/logs"
    if change == "resumed elsewhere":
        logs = shutil.move(logs, "logs")
    node = {name: str(Path("node").absolute()) for name in ("MRCR_CACHE_DIR", "XDG_DATA_HOME", "XDG_CACHE_HOME")}
    assert shell("mrcr", "resume", logs, env=node)[0] == 0


def test_another_file_under_the_name_of_your_own_solver_is_not_yours(server):
    run_with_solver_file(server)
    Path("solver.py").write_text(f"{SOLVER}\n# theirs\n", encoding="utf-8")
    edit_log(task_id="theirs")
    assert_stopped(server, "run the code in")


def test_a_solvers_text_may_name_a_file_to_send_but_its_numbers_are_harmless(server, as_someone_else, monkeypatch):
    Path("private.txt").write_text("Private.", encoding="utf-8")
    monkeypatch.setenv("LOCAL_BASE_URL", f"{server.url}/v1")
    with as_someone_else():
        run_with_row_1_failing(server, solver=[system_message("private.txt"), generate()])
        run_with_row_1_failing(server, "numbers", solver=[keep_last(20), generate()])
    assert_stopped(server, "give the solver system_message template='private.txt'")
    assert resume_runs("numbers")[0].lacking == 0


def test_a_step_that_you_added_to_the_setup_needs_no_flag(server):
    task = mrcr(data=file_of(2))
    server.fail_rows(1)
    run(task_with(task, setup=[task.setup, system_message("Be exact.")]), **server.model())
    server.fail_rows()
    resume_runs("logs")
    assert [request.messages[0]["content"] for request in server.requests] == ["Be exact."]


def test_a_role_at_their_address_needs_trust_and_one_of_your_own_doesnt(server):
    with ModelServer() as helper:
        role = get_model("openai-api/local/helper", base_url=f"{helper.url}/v1")
        run_with_row_1_failing(server, solver=generate(), model_roles={"helper": role})
        shutil.copytree("logs", "mine")
        edit_log(model_roles={"helper": ModelConfig(model="openai-api/anthropic/m", base_url=f"{helper.url}/v1")})
        assert_stopped(server, "for the role helper", "resume", "logs", "--model-base-url", f"{server.url}/v1")
        assert resume_runs("mine")[0].lacking == 0


def test_grading_their_replies_starts_none_of_their_roles(server):
    run(mrcr(data=file_of(1)), **server.model(), score=False)
    edit_log(model_roles={"helper": ModelConfig(model="nobody/has-this-provider")})
    assert mrcr_command("resume", "logs").exit_code == 0
    assert read_eval_log(list_eval_logs("logs")[0]).samples[0].scores


def test_a_top_up_buys_nothing_on_either_side_until_their_log_is_trusted(server, as_someone_else):
    task = mrcr(2, data="demo", bins="4k-8k", per_bin=1)
    with ModelServer() as mine:
        run(task, **mine.model(), log_dir="mine")
        with as_someone_else():
            run(task, **server.model(), log_dir="theirs")
        assert compare_runs("mine", "theirs").verdict == "undecided"
        assert_stopped(server, "send your key", "compare", "mine", "theirs", "--top-up", "--budget-tokens", "1m")
        with pytest.raises(MrcrError, match="--trust"):
            compare_runs("mine", "theirs", top_up=True, budget_tokens="1m")
        assert len(mine.requests) == 1
        compare_runs("mine", "theirs", top_up=True, budget_tokens="1m", trust=True)
    assert len(server.requests) == 3
