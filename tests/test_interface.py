"""What has been released. Add to these lists, and never take from them."""

import inspect
from dataclasses import fields
from typing import get_args

import pytest
from inspect_ai.analysis import evals_df
from support.rows import deepmind_row, write_rows
from support.running import panel, run

import inspect_mrcr
from inspect_mrcr.cli import main

SELECTION = "bins per_bin seed max_row_tokens"
VARIANT = f"{SELECTION} data revision label protocol max_words merge_user_turns slim_log chats_ahead batch_tokens"
REPORT = "metric threshold baseline overflow rank_by lengths windows prices model_cost_config"
ROWS = f"{SELECTION} task data revision protocol max_words"
# Those before the bar may be passed by position, in this order.
PARAMETERS = {
    "mrcr": f"needles | {VARIANT}",
    "mrcr_2needle": f"| {VARIANT}",
    "mrcr_4needle": f"| {VARIANT}",
    "mrcr_8needle": f"| {VARIANT}",
    "deepmind_mrcr_v2": f"needles | {SELECTION} data label slim_log chats_ahead batch_tokens",
    "guarded_generate": "|",
    "mrcr_scorer": "|",
    "mrcr_outcome": "|",
    "score_metrics": "|",
    "outcome_metrics": "|",
    "mrcr_samples": f"needles | {ROWS} label merge_user_turns",
    "MrcrError": "message |",
    "check_data": "| task data needles revision bins",
    "check_table": "table | data log_dir",
    "prepare_data": "| task data needles revision bins to",
    "plan_sweep": f"models | {SELECTION} task data needles revision protocol max_words epochs windows prices "
    "model_cost_config log_dir figure budget budget_tokens precision batch batch_tokens model_base_url pilot "
    "budget_time reasoning_allowance",
    "resume_runs": "logs | model_args model_base_url max_connections max_retries batch overflow task_args epochs "
    "lift_limits line dry_run force trust prices model_cost_config",
    "report_table": f"logs | {REPORT}",
    "write_report": f"logs | {REPORT} format html figures rows published show_all replies",
    "grade": "reply answer prefix | protocol",
    "mrcr_dataset": f"needles | {ROWS} merge_user_turns flat",
    "export_rows": f"out | needles {ROWS} merge_user_turns force flat for_api model max_tokens temperature "
    "batch_tokens",
    "grade_replies": f"replies | name needles {ROWS} log_dir reply_column id_column index_column hash_column "
    "gold_column skip_unmatched",
    "report_rows": "logs | prices model_cost_config replies",
    "compare_runs": "baseline candidate | margin figure metric needles bin_margin top_up budget budget_tokens prices "
    "model_cost_config force trust budget_time same_server model data bins log_dir",
    "generate_set": "out | needles bins per_bin seed writings documents model model_base_url max_tokens "
    "max_connections force confirm questions_per_chat key_column text_column exclude",
}
SOURCE = "task data needles revision bins"
FLAGS = {
    "plan": f"{SOURCE} protocol per-bin seed max-row-tokens max-words epochs model window price model-cost-config "
    "log-dir figure budget budget-tokens precision batch batch-tokens model-base-url from budget-time "
    "reasoning-allowance",
    "prepare": f"{SOURCE} to",
    "resume": "model-base-url max-connections max-retries batch overflow epochs lift-limits line dry-run force price "
    "model-cost-config trust",
    "check": f"{SOURCE} format",
    "report": "format metric threshold baseline html figures overflow rank-by rows published window price all lengths "
    "model-cost-config replies",
    "export": f"{SOURCE} protocol per-bin seed max-row-tokens max-words merge-user-turns force flat for model "
    "max-tokens temperature batch-tokens",
    "grade": f"{SOURCE} name log-dir reply-column id-column index-column hash-column gold-column skip-unmatched",
    "compare": "margin figure metric needles format bin-margin top-up budget budget-tokens price model-cost-config "
    "force trust budget-time same-server model data bins log-dir",
    "generate": "needles bins per-bin seed writings documents model model-base-url max-tokens max-connections "
    "yes force questions-per-chat key-column text-column exclude",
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
    bins per_bin seed max_row_tokens max_words sha256 commit package_version
"""


def test_every_export_is_listed():
    assert set(inspect_mrcr.__all__) == {*PARAMETERS, "TypedPath"}


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters(name):
    positional, keywords = map(str.split, PARAMETERS[name].split("|"))
    function = getattr(inspect_mrcr, name)
    parameters = inspect.signature(inspect.unwrap(function)).parameters
    unpacked = [get_args(p.annotation) for p in parameters.values() if p.kind is p.VAR_KEYWORD]
    accepted = {*parameters, *(key for options in unpacked if options for key in options[0].__annotations__)}
    assert [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD][: len(positional)] == positional
    assert set(keywords) <= accepted


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    flags = {flag for parameter in main.commands[command].params for flag in parameter.opts}
    assert {f"--{flag}" for flag in FLAGS[command].split()} <= flags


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


def test_the_fields_of_results():
    plan = inspect_mrcr.plan_sweep(["a/b"], data="demo")
    audit = inspect_mrcr.check_data(data=write_rows("own.csv", [deepmind_row()] * 2))
    for result, names in [
        (plan, "dataset revision bins models command"),
        (plan.bins[0], "needles bin rows prompt_tokens answer_tokens"),
        (plan.models[0], "model window fit borderline too_long prompt_tokens least_cost"),
        (audit, "dataset revision sha256 needles rows findings"),
        (audit.findings[0], "index id file kind detail"),
        (inspect_mrcr.prepare_data(data="demo"), "dataset revision sha256 needles rows"),
        (inspect_mrcr.generate_set("set.parquet", bins="4k-8k", per_bin=1), "path rows recipe"),
    ]:
        assert set(names.split()) <= {field.name for field in fields(result)}
