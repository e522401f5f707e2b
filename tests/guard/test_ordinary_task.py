"""The task is a plain `Task`, which needs only Inspect's public names."""

import builtins
import sys
from inspect import isfunction

import pytest
from inspect_ai import Task, task_with
from inspect_ai.dataset import Sample
from inspect_ai.model import BatchConfig, GenerateConfig
from inspect_ai.solver import chain, generate, system_message
from support.api_bodies import Failure, Reply
from support.imports import PACKAGE, imports_of
from support.processes import python
from support.rows import file_of, task_of
from support.running import panel, results, run
from support.servers import ModelServer

from inspect_mrcr import compare_runs, mrcr, mrcr_scorer

# Inspect's own modules still get their names.
WITHOUT_PRIVATE_NAMES = """
import builtins, sys
usual_import = builtins.__import__

def public_import(name, globals=None, locals=None, fromlist=(), level=0):
    is_ours = (globals or {}).get("__name__", "").startswith("inspect_mrcr")
    if is_ours and name.startswith("inspect_ai") and "._" in ".".join([name, *(fromlist or ())]):
        print("Asked for", name)
        raise ImportError(name)
    return usual_import(name, globals, locals, fromlist, level)

builtins.__import__ = public_import
from inspect_ai._cli.main import main
main()
"""


def test_a_plain_run_imports_no_private_name(server):
    flags = ["-T", "needles=4", "-T", "data=demo", "--limit", 2, *server.flags()]
    status, output = python(WITHOUT_PRIVATE_NAMES, "eval", "inspect_mrcr/mrcr", *flags)
    assert status == 0
    assert "Asked for" not in output
    assert len(server.requests) == 2


def test_only_these_files_have_a_private_name():
    def has_one(path):
        return any(name[0] == "inspect_ai" and "._" in ".".join(name) for name in imports_of(path))

    found = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py") if has_one(path))
    assert found == ["batches/provider.py", "guard/optional.py"]


@pytest.fixture
def private_names_are_gone(monkeypatch):
    usual_import = builtins.__import__

    def public_import(name, globals=None, *args, **kwargs):
        if (globals or {}).get("__name__", "").startswith("inspect_mrcr") and "inspect_ai" in name and "._" in name:
            raise ImportError(name)
        return usual_import(name, globals, *args, **kwargs)

    monkeypatch.setattr(builtins, "__import__", public_import)


def test_epochs_and_solvers_do_without_private_names_and_write_no_cache_in_vain(server, private_names_are_gone):
    log = run(task_of(2), **server.model("anthropic"), epochs=2, solver=[system_message("Be exact."), generate()])
    assert results(log) == ["right_needle"] * 4
    assert not any("cache_control" in str(request.body) for request in server.requests)


def test_a_top_up_does_without_them(private_names_are_gone):
    with ModelServer() as old, ModelServer() as new:
        for folder, server in {"old": old, "new": new}.items():
            run(mrcr(data=file_of(8), per_bin=1), **server.model(), log_dir=folder)
        assert compare_runs("old", "new", margin=0.6, top_up=True, budget_tokens="1m").verdict == "pass"


def test_only_a_batch_is_refused_without_them(server, private_names_are_gone):
    log = run(task_of(1), **server.model("openai"), batch=BatchConfig(tick=0.02, send_delay=0.1))
    assert "no longer has what --batch needs" in log.error.message
    assert server.batches == {}


@pytest.mark.parametrize("epochs", [1, 2])
def test_no_class_of_inspects_has_a_method_of_ours_while_requests_are_sent(server, epochs):
    found = []

    def script(request):
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("inspect_ai")]
        classes = [value for module in modules for value in list(vars(module).values()) if isinstance(value, type)]
        methods = [method for each in classes for method in list(vars(each).values()) if isfunction(method)]
        found.append([method for method in methods if str(PACKAGE) in method.__code__.co_filename])
        return request.answer

    server.script = script
    task = task_of(1)
    run(task, **server.model(), epochs=epochs)
    assert type(task) is Task
    assert found == [[]] * epochs


async def nothing(state):
    pass


@pytest.mark.parametrize(
    "change",
    [{"setup": None}, {"cleanup": nothing}, {"early_stopping": None}, {"metadata": {}}, {"dataset": [Sample("Hi.")]}],
    ids=lambda change: next(iter(change)),
)
def test_a_run_stops_before_its_first_request_if_a_part_that_it_needs_was_replaced(server, change):
    log = run(task_with(task_of(2), **change), **server.model())
    assert log.status == "error"
    assert f"`{next(iter(change))}`" in (log.error or log.samples[0].error).message
    assert server.requests == []


def test_a_run_that_would_keep_no_reply_is_refused(server):
    assert "--no-log-samples" in run(task_of(1), **server.model(), log_samples=False).error.message
    assert server.requests == []


def test_it_scores_rightly_with_other_parts_replaced_or_added_to(server):
    responses = [Reply("h", "abort"), *[Failure(503, "Busy")] * 8]
    server.script = lambda request: responses.pop() if responses else request.answer
    task = task_of(2)
    task = task_with(
        task,
        setup=chain(task.setup, system_message("Be exact.")),
        solver=generate(),
        scorer=mrcr_scorer(),
        config=GenerateConfig(max_tokens=999),
        metadata=task.metadata | {"team": "a"},
    )
    log = run(task, **server.model("anthropic"), max_connections=1)
    assert panel(log)["mean"] == 1
    assert panel(log)["unscored"] == 1  # its retries end, although the config no longer says when
    assert not any("cache_control" in str(request.body) for request in server.requests)
