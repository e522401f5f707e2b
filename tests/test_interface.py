"""What the manual shows, and so what users' programs may rely on. To take from these lists is to break a promise."""

import inspect
import re
from typing import get_args

import pytest
from inspect_ai.analysis import evals_df
from manual import PAGES
from support.rows import deepmind_row, write_rows
from support.running import panel, run

import inspect_mrcr
from inspect_mrcr.cli import main

SELECTION = "bins per_bin seed max_row_tokens data"
SENDING = "label slim_log chats_ahead batch_tokens"
OPENAIS = "revision protocol max_words merge_user_turns"
# Those before the bar may be passed by position, in this order.
PARAMETERS = {
    "mrcr": f"needles | {SELECTION} {SENDING} {OPENAIS}",
    "mrcr_2needle": f"| {SELECTION} {SENDING} {OPENAIS}",
    "mrcr_4needle": f"| {SELECTION} {SENDING} {OPENAIS}",
    "mrcr_8needle": f"| {SELECTION} {SENDING} {OPENAIS}",
    "deepmind_mrcr_v2": f"needles | {SELECTION} {SENDING}",
    "mrcr_samples": f"needles | {SELECTION} {OPENAIS} task label",
    "mrcr_dataset": f"needles | {SELECTION} flat",
    "grade": "reply answer prefix |",
    "report_table": "logs |",
    "report_rows": "logs | replies",
}
FUNCTIONS = {
    "plan": "plan_sweep",
    "prepare": "prepare_data",
    "resume": "resume_runs",
    "check": "check_data",
    "report": "write_report",
    "export": "export_rows",
    "grade": "grade_replies",
    "compare": "compare_runs",
    "generate": "generate_set",
}
OTHER_EXPORTS = (
    "guarded_generate mrcr_scorer mrcr_outcome score_metrics outcome_metrics check_table MrcrError TypedPath"
)
FLAGS = {
    "plan": "data needles bins per-bin seed epochs model window price model-cost-config log-dir budget "
    "budget-tokens precision batch batch-tokens model-base-url from budget-time reasoning-allowance",
    "prepare": "data needles bins to",
    "resume": "model-base-url max-connections max-retries batch overflow epochs lift-limits line dry-run force "
    "price model-cost-config trust extra-headers",
    "check": "data needles bins format",
    "report": "format metric threshold baseline html figures overflow rank-by rows published window price all "
    "lengths model-cost-config replies",
    "export": "data needles bins per-bin seed force flat for model max-tokens temperature batch-tokens",
    "grade": "data needles bins name log-dir reply-column id-column index-column hash-column gold-column "
    "skip-unmatched",
    "compare": "margin metric needles format bin-margin top-up budget budget-tokens price model-cost-config "
    "force trust budget-time same-server model data bins log-dir",
    "generate": "needles bins per-bin seed writings documents model model-base-url max-tokens max-connections "
    "force questions-per-chat exclude",
}
COLUMNS = """
    dataset protocol needles revision task_version sha256 metric line model label settings selection figure range score
    low high exact_match strict partial sampled rows_source rows_selected rows_scored context_overflow refused
    output_cut missing_prefix unknown right_needle wrong_needle distractor other error prompt_cut input_tokens
    output_tokens difference difference_low difference_high rows_paired baseline unfinished rank ranked_by threshold
    effective_context effective_context_at_least effective_context_partial advertised_window empty_reply needle_visible
    shared_rank over_questions overflow window cached_tokens reasoning_tokens seconds_per_row dollars
    imported used_tools address excluded invalidated not_own answered_by loop date short_name step
"""
ROW_COLUMNS = """
    dataset protocol needles revision task_version line model label id bin epoch outcome official lenient exact
    right_needle strict asked_needle returned_needle depth needle_visible prompt_cut input_tokens cached_tokens
    output_tokens reasoning_tokens seconds dollars transcript gold rows_source format answered_by upstream_host
    loaded_model address started top_up_pool top_up_against rows_in_line date length log answer_tokens rows_in_range
    settings model_args stray_opening used_tools batched seconds_with_waits server window
    bins per_bin seed max_row_tokens max_words sha256 commit package_version has_unknown_rows
"""


def arguments_of(name):
    parameters = inspect.signature(inspect.unwrap(getattr(inspect_mrcr, name))).parameters
    unpacked = [get_args(p.annotation) for p in parameters.values() if p.kind is p.VAR_KEYWORD]
    return {*parameters, *(key for options in unpacked if options for key in options[0].__annotations__)}


def test_the_manual_shows_all_that_is_listed_here():
    shown = set(re.findall(r"[\w-]+", " ".join(page.read_text("utf-8") for page in PAGES)))
    names = " ".join([*PARAMETERS, *PARAMETERS.values(), *FUNCTIONS.values(), OTHER_EXPORTS, COLUMNS, ROW_COLUMNS])
    assert set(names.replace("|", "").split()) - shown == set()
    assert {f"--{flag}" for flags in FLAGS.values() for flag in flags.split()} - shown == set()


def test_every_export_is_listed():
    assert set(inspect_mrcr.__all__) == {*PARAMETERS, *FUNCTIONS.values(), *OTHER_EXPORTS.split()}


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters(name):
    positional, keywords = map(str.split, PARAMETERS[name].split("|"))
    parameters = inspect.signature(inspect.unwrap(getattr(inspect_mrcr, name))).parameters
    assert [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD][: len(positional)] == positional
    assert set(keywords) <= arguments_of(name)


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    flags = {flag for parameter in main.commands[command].params for flag in parameter.opts}
    assert {f"--{flag}" for flag in FLAGS[command].split()} <= flags


@pytest.mark.parametrize("command", FUNCTIONS)
def test_a_commands_function_takes_its_flags(command):
    only_for_a_terminal = {"format", "yes"}
    names = {parameter.name for parameter in main.commands[command].params}
    assert names - only_for_a_terminal <= arguments_of(FUNCTIONS[command])


@pytest.mark.parametrize("command", FUNCTIONS)
def test_every_flag_has_its_help(command):
    options = [parameter for parameter in main.commands[command].params if parameter.param_type_name == "option"]
    assert options
    assert [option.name for option in options if not option.help] == []


def test_metrics_and_columns():
    log = run(inspect_mrcr.deepmind_mrcr_v2(data=write_rows("own.csv", [deepmind_row()])))
    metrics = "mean stderr 4k-8k exact_match lenient strict rows_4k-8k rows_scored rows_selected right_needle"
    assert {*metrics.split(), "unscored", "overall"} <= set(panel(log))
    columns = "scorer_mean scorer_stderr scorer_exact_match scorer_lenient scorer_rows_4k-8k outcome_rows_scored"
    assert {f"score_mrcr_{name}" for name in columns.split()} <= set(evals_df("logs").columns)
    assert [reduced.scorer for reduced in log.reductions] == ["mrcr_scorer"]
    for metric in ("official", "lenient", "exact", "right-needle", "strict"):
        table = inspect_mrcr.report_table("logs", metric=metric)
        assert set(COLUMNS.split()) <= set(table.columns)
    assert set(ROW_COLUMNS.split()) <= set(inspect_mrcr.report_rows("logs").columns)
    assert {"4k-8k", "mean_to_128k", "auc_to_128k", "auc_to_1m", "mean_all"} <= set(table["figure"])
