"""The dates that tell a line's runs apart. They are in UTC, so that a run has one name on every machine."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta

from inspect_mrcr._util.console import printable
from inspect_mrcr.toolbox.ledger.runs import Run

# A night's needle counts start within this time of each other.
ONE_NIGHT = timedelta(hours=12)
_FORMS = ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S")


def date_names_of(groups: list[list[Run]]) -> dict[Run, str]:
    """The needle counts of one night share a name. A table that has no dates gets the name of its file."""
    group_of = {run: place for place, group in enumerate(groups) for run in group}
    by_series: dict[str, dict[Run, datetime]] = defaultdict(dict)
    names = {}
    for run in group_of:
        if run.started:
            by_series[run.series][run] = run.started
        elif run.saved:
            names[run] = printable(str(run.saved.path))
    for starts in by_series.values():
        nights = _nights(starts, group_of)
        for night, name in zip(nights, _shortest_names([starts[night[0]] for night in nights]), strict=True):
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


def _shortest_names(times: list[datetime]) -> list[str]:
    """Each has the time only if another has the same date."""
    counts = Counter(time.strftime(form) for time in times for form in _FORMS)
    names = []
    for place, time in enumerate(times, 1):
        unique = [time.strftime(form) for form in _FORMS if counts[time.strftime(form)] == 1]
        names.append(unique[0] if unique else f"{time.strftime(_FORMS[-1])} #{place}")
    return names
