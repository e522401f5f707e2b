"""What runs are called. A run is named by what sets it apart, and keeps that name for every set and needle count."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from inspect_mrcr._util.console import printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import text_sha256
from inspect_mrcr._util.redaction import clean_location, clean_text
from inspect_mrcr.log_schema import IMPORTED_PROVIDER
from inspect_mrcr.providers.table import provider_of
from inspect_mrcr.toolbox.ledger.records import Settings
from inspect_mrcr.toolbox.ledger.runs import Run

LONGEST_SETTING, LONGEST_SHORT_SETTING = 60, 40
_SHORT_FORMS = {"reasoning_effort": "{} effort", "effort": "{} effort", "solver": "{}"}
# As in the label `nightly-2026-12-29`, or `candidate-20261229-031500`.
_DATE_STAMP = re.compile(r"[-_ ]?(?<!\d)20\d\d-?[01]\d-?[0-3]\d(?:[-_T ]?\d\d(?:[-:]?\d\d){1,2})?$")
_USUAL = object()

Value = TypeVar("Value")
# A night's needle counts start within this time of each other, and share a name.
ONE_NIGHT = timedelta(hours=12)
_DATE_FORMS = ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S")


class _Traits(NamedTuple):
    """What sets a run apart from the others in its report."""

    model: str
    label: str | None
    settings: tuple[str, ...]
    """Each as `name=value`."""
    address: str | None

    @property
    def shown(self) -> list[str]:
        return [*self.settings, f"at {self.address}"] if self.address else [*self.settings]

    @property
    def name(self) -> str:
        words = ", ".join(_shortened(setting, LONGEST_SETTING) for setting in self.shown)
        return self.model + _label(self.label) + (f" ({words})" if words else "")

    @property
    def over_time(self) -> "_Traits":
        """A label may hold the night's date, and a labelled server may have another address each night."""
        if not self.label:
            return self
        return self._replace(label=_DATE_STAMP.sub("", self.label) or None, address=None)


def name_runs(groups: list[list[Run]]) -> None:
    """Gives each run its names. The runs of one group are on the same set, and go in one table."""
    known = list({repr(run.settings): run.settings for group in groups for run in group if run.has_settings}.values())
    all_traits = {run: _traits_of(run, known) for group in groups for run in group}
    short_names = _short_names(all_traits.values())
    series_names = _short_names([traits.over_time for traits in all_traits.values()])
    for run, traits in all_traits.items():
        run.short_model = printable(_short_model(traits.model, all_traits.values()))
        run.series = series_names[traits.over_time] or run.short_model
    dates = _date_names(groups)

    repeated = {name for group in groups for name in _repeated([printable(all_traits[run].name) for run in group])}
    for run, traits in all_traits.items():
        run.name, run.short_name, run.date_name = traits.name, short_names[traits] or run.short_model, dates[run]
        if printable(traits.name) in repeated:
            run.name = f"{traits.name} {dates[run]}"
            run.short_name = f"{short_names[traits]} {dates[run]}".strip()


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _traits_of(run: Run, known: list[Settings]) -> _Traits:
    settings = run.settings
    if run.saved and not run.has_settings:  # the name that it was saved under is all that is known of them
        rest = run.saved.line.removeprefix(settings.model).removeprefix(_label(settings.label))
        words = re.sub(r"[()]", "", rest).strip()
        return _Traits(settings.model, settings.label, (words,) if words else (), None)

    namesakes = [other for other in known if (other.model, other.label) == (settings.model, settings.label)]
    shown: dict[str, Any] = {}
    for name, value in settings.generation.items():
        choice = _choice(settings, name)
        if any(_choice(other, name) != choice for other in (namesakes if choice is _USUAL else known)):
            shown[name] = value
    # Models differ in these as a matter of course, so they are shown only where nothing else would do.
    twins = [other for other in namesakes if other.generation == settings.generation]
    for name, value in settings.model_args.items():
        if any(other.model_args.get(name) != value for other in twins):
            shown[name] = value
    address = None
    if settings.address and _are_on_several_servers(twins):
        address = settings.address.partition("://")[2].removesuffix("/v1")
    return _Traits(settings.model, settings.label, tuple(f"{name}={value}" for name, value in shown.items()), address)


def _are_on_several_servers(twins: list[Settings]) -> bool:
    """A server that only moved between two needle counts is still one server."""
    places = {(twin.measurement, twin.address) for twin in twins}
    return len(places) > len({twin.measurement for twin in twins})


def _choice(settings: Settings, name: str) -> object:
    """Each lab has its own usual values, which don't set a run apart."""
    protocol = settings.measurement.lab_protocol
    usual = {"temperature": protocol.temperature, "max_tokens": protocol.max_tokens}
    value = settings.generation.get(name)
    return _USUAL if value == usual.get(name) else value


def _label(label: str | None) -> str:
    return f" [{label}]" if label else ""


def _short_setting(setting: str) -> str:
    name, _, value = setting.partition("=")
    return _shortened(_SHORT_FORMS[name].format(value) if name in _SHORT_FORMS else setting, LONGEST_SHORT_SETTING)


def _shortened(setting: str, length: int) -> str:
    """Two long prompts may differ only at their ends, so a hash stands for what is cut."""
    return setting if len(setting) <= length else f"{setting[: length - 7]}… {text_sha256(setting)[:5]}"


def _short_names(all_traits: Collection[_Traits]) -> dict[_Traits, str]:
    """A name is empty if nothing sets its run apart."""
    names = {traits: printable(_short_name(traits, all_traits)) for traits in all_traits}
    shown = {printable(traits.name): name or _short_model(traits.model, all_traits) for traits, name in names.items()}
    taken_twice = _repeated(list(shown.values()))
    for traits in names:
        if shown[printable(traits.name)] in taken_twice:
            names[traits] = printable(traits.name)
    return names


def _short_name(traits: _Traits, all_traits: Collection[_Traits]) -> str:
    models_by_label: dict[str | None, set[str]] = defaultdict(set)
    for other in all_traits:
        models_by_label[other.label].add(other.model)
    if traits.label and len(models_by_label[traits.label]) == 1:
        start = traits.label
    elif any(other.model != traits.model for other in all_traits):
        start = _short_model(traits.model, all_traits) + _label(traits.label)
    else:
        start = ""
    namesakes = {other.name for other in all_traits if (other.model, other.label) == (traits.model, traits.label)}
    if traits.label and len(namesakes) == 1:
        return start
    words = ", ".join(map(_short_setting, traits.shown))
    return f"{start} ({words})" if start and words else start or words


def _short_model(model: str, all_traits: Collection[_Traits]) -> str:
    short = model.rpartition("/")[2]
    alike = {traits.model for traits in all_traits if traits.model.rpartition("/")[2] == short}
    is_clear = short and len(alike) == 1 and provider_of(model) not in ("mrcr", IMPORTED_PROVIDER)
    return short if is_clear else model


def _date_names(groups: list[list[Run]]) -> dict[Run, str]:
    """In UTC, so that a run has one name on every machine. A table that has no dates gets the name of its file."""
    group_of = {run: place for place, group in enumerate(groups) for run in group}
    by_series: dict[str, dict[Run, datetime]] = defaultdict(dict)
    names = {}
    for run in group_of:
        if run.started:
            by_series[run.series][run] = run.started
        elif run.saved:
            names[run] = printable(clean_location(str(run.saved.path)))
    for starts in by_series.values():
        nights = _nights(starts, group_of)
        for night, name in zip(nights, _shortest_dates([starts[night[0]] for night in nights]), strict=True):
            names |= dict.fromkeys(night, name)
    return names


def _nights(starts: dict[Run, datetime], group_of: dict[Run, int]) -> list[list[Run]]:
    nights: list[list[Run]] = []
    for run in sorted(starts, key=lambda run: starts[run]):
        latest = nights[-1] if nights else []
        is_soon_after = latest and starts[run] - starts[latest[0]] < ONE_NIGHT
        if is_soon_after and all(group_of[other] != group_of[run] for other in latest):
            latest.append(run)
        else:
            nights.append([run])
    return nights


def _shortest_dates(times: list[datetime]) -> list[str]:
    """A date gets its time of day only if another has the same date."""
    counts = Counter(time.strftime(form) for time in times for form in _DATE_FORMS)
    names = []
    for place, time in enumerate(times, 1):
        unique = [time.strftime(form) for form in _DATE_FORMS if counts[time.strftime(form)] == 1]
        names.append(unique[0] if unique else f"{time.strftime(_DATE_FORMS[-1])} #{place}")
    return names


def runs_called(name: str, runs: list[Run], flag: str) -> list[Run]:
    """Those with this name, or else with this in their name. They must be of one model, and one for each set."""
    typed, name = name, clean_text(name)
    found = (
        [run for run in runs if name == run.name or (run.saved and run.saved.is_at(typed))]
        or [run for run in runs if name in (run.settings.model, run.settings.label, run.short_name)]
        or [run for run in runs if name.casefold() in run.name.casefold()]
    )
    names = printable("; ".join(dict.fromkeys(run.name for run in found or runs)))
    if not found:
        raise MrcrError(f"No run is called {name}. Give {flag} one of: {names}")
    models = {(run.settings.model, run.settings.label) for run in found}
    measurements = {run.settings.measurement for run in found}
    if len(models) > 1 or len(measurements) < len(found):
        raise MrcrError(f"{name} fits several runs. Give {flag} one of: {names}")
    return found


def whole_name(name: str, models: Collection[str], runs: Collection[Run]) -> str:
    """The full name of a model that the user has given by a short one. Any other name is returned as it is."""
    if not name or name in models:
        return name
    found = {model for model in models if clean_text(model) == clean_text(name)}
    found = found or {model for model in models if model.casefold().endswith(f"/{name.casefold()}")}
    found = found or {run.settings.model for run in runs if name in (run.name, run.short_name, run.series)}
    if len(found) > 1:
        raise MrcrError(f"{name} fits several models. Give one of: {', '.join(sorted(found))}.")
    return found.pop() if found else name


def by_whole_name(by_model: Mapping[str, Value], models: Collection[str], runs: Collection[Run]) -> dict[str, Value]:
    return {whole_name(name, models, runs): value for name, value in by_model.items()}
