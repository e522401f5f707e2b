"""A run is named by its model and label, and by the settings in which it differs from those beside it."""

from typing import Any

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.ledger.records import Settings
from inspect_mrcr.log_schema import IMPORTED_PROVIDER
from inspect_mrcr.rules.protocols import PROTOCOLS
from inspect_mrcr.runtime.providers.table import provider_of


def name_settings(group: list[Settings]) -> list[tuple[str, str]]:
    """A full name for each, and a short one that has only what is needed to tell it from the others."""
    descriptions = [settings.model + _label(settings) + _differences(settings, group) for settings in group]
    names = []
    for place, (settings, name) in enumerate(zip(group, descriptions, strict=True)):
        if descriptions.count(name) > 1:
            name += f" run {descriptions[: place + 1].count(name)}"
        is_labelled = settings.label and len(_namesakes(settings, group)) == 1
        ending = _label(settings) if is_labelled else name.removeprefix(settings.model)
        names.append((name, _short_model(settings.model, group) + ending))
    return names


def _namesakes(settings: Settings, group: list[Settings]) -> list[Settings]:
    return [other for other in group if (other.model, other.label) == (settings.model, settings.label)]


def _label(settings: Settings) -> str:
    return f" [{settings.label}]" if settings.label else ""


def _differences(settings: Settings, group: list[Settings]) -> str:
    protocol = PROTOCOLS[settings.measurement.protocol.split()[0]]
    usual = {"temperature": protocol.temperature, "max_tokens": protocol.max_tokens}
    namesakes = _namesakes(settings, group)
    shown: dict[str, Any] = {}
    for name, value in settings.generation.items():
        others = namesakes if value == usual.get(name) else group
        if any(other.generation.get(name) != value for other in others):
            shown[name] = value
    # Models differ in these as a matter of course, so they are shown only where nothing else would do.
    twins = [other for other in namesakes if other.generation == settings.generation]
    for name, value in settings.model_args.items():
        if any(other.model_args.get(name) != value for other in twins):
            shown[name] = value
    words = [_shortened(f"{name}={value}") for name, value in shown.items()]
    if settings.address and any(other.address != settings.address for other in twins):
        words.append(_shortened(f"at {settings.address.partition('://')[2].removesuffix('/v1')}"))
    return f" ({', '.join(words)})" if words else ""


def _shortened(setting: str) -> str:
    """Two long prompts may differ only at their ends, so a hash stands for what is cut."""
    return setting if len(setting) <= 60 else f"{setting[:53]}… {text_sha256(setting)[:5]}"


def _short_model(model: str, group: list[Settings]) -> str:
    short = model.rpartition("/")[2]
    alike = {other.model for other in group if other.model.rpartition("/")[2] == short}
    is_clear = short and len(alike) == 1 and provider_of(model) not in ("mrcr", IMPORTED_PROVIDER)
    return short if is_clear else model
