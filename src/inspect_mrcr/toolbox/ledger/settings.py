"""A log's settings: what its model was asked to do, apart from how the requests travelled."""

import re
from typing import Any

from inspect_ai.log import EvalLog

from inspect_mrcr._util.redaction import is_secret
from inspect_mrcr.log_schema import IMPORTED_PROVIDER, RunRecord
from inspect_mrcr.providers.table import TRANSPORT_CONFIG, provider_of
from inspect_mrcr.rules.protocols import PROTOCOLS
from inspect_mrcr.toolbox.ledger.records import Measurement, Settings

TRANSPORT_ARGS = {
    "client_timeout", "timeout", "max_retries", "stream", "streaming", "service_tier", "background", "api_key",
    "api_key_var", "default_headers", "organization", "project", "location", "region", "host", "port", "device",
    "read_timeout", "connect_timeout", "cache_ttl", "explicit_prompt_cache", "responses_api", "prompt_cache_key",
    "prompt_cache_retention", "max_position_embeddings", "timeout_ms",
}  # fmt: skip
_PLAIN_STEPS = ("guarded_generate", "generate", "generate(tool_calls='loop')")


def settings_of(header: EvalLog, record: RunRecord, address_in_samples: str | None, joins_turns: bool) -> Settings:
    spec = header.eval
    generation = _generation(header, joins_turns)
    protocol = _protocol_name(record, generation)
    address = spec.model_base_url or address_in_samples
    task_version = record.task_version or spec.task_version
    return Settings(
        measurement=Measurement(record.dataset, protocol, record.needles, record.revision, str(task_version)),
        model=spec.model,
        label=record.label,
        address=address and address.rstrip("/"),
        generation=generation,
        model_args={
            name: value
            for name, value in spec.model_args.items()
            if name not in TRANSPORT_ARGS and not is_secret(name, value)
        },
    )


def _protocol_name(record: RunRecord, generation: dict[str, Any]) -> str:
    protocol = PROTOCOLS[record.protocol]
    is_as_defined = (
        record.revision == protocol.revision
        and record.selection["max_words"] == protocol.max_words
        and generation.get("temperature") == protocol.temperature
        and generation.get("max_tokens") == protocol.max_tokens
    )
    return f"{protocol.name} (modified)" if protocol.fixed_settings and not is_as_defined else protocol.name


def _generation(header: EvalLog, joins_turns: bool) -> dict[str, Any]:
    if provider_of(header.eval.model) == IMPORTED_PROVIDER:
        return {}  # the task's own would be a claim that nobody has made
    config = header.eval.model_generate_config.merge(header.plan.config)
    generation = config.model_dump(exclude_none=True, exclude=TRANSPORT_CONFIG)
    if joins_turns:
        generation["merge_user_turns"] = True
    if solvers := _solvers(header):
        generation["solver"] = "+".join(solvers)
    for role, config_of_role in (header.eval.model_roles or {}).items():
        models = config_of_role if isinstance(config_of_role, list) else [config_of_role]
        generation[f"role_{role}"] = ",".join(model.model for model in models)
    return generation


def _solvers(header: EvalLog) -> list[str]:
    """Each step that is not the task's own, with its arguments."""
    steps = [(step.solver.rpartition("/")[2], step.params) for step in header.plan.steps]
    steps = [(name, params) for name, params in steps if name != "load_conversation"]
    # The plan lists a chain's steps, which needn't show the arguments of the solver that made the chain.
    outer = re.split("[/@]", header.eval.solver or "")[-1].removesuffix(".py")
    if header.eval.solver_args and outer not in ("chain", *dict(steps)):
        steps.insert(0, (outer, header.eval.solver_args))
    described = []
    for name, params in steps:
        arguments = ", ".join(f"{key}={value!r}" for key, value in params.items() if value not in (None, {}))
        described.append(f"{name}({arguments})" if arguments else name)
    return [step for step in described if step not in _PLAIN_STEPS]
