"""What the row store needs to know of a source, wherever it lies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from inspect_mrcr.errors import MrcrError
from inspect_mrcr.rules.bins import Bin

DEFAULT_NEEDLES = 8
PUBLISHED_NEEDLES = (2, 4, 8)


@dataclass(frozen=True)
class Origin:
    dataset: str
    revision: str
    commit: str | None = None


@dataclass(frozen=True)
class Source:
    name: str
    """Tells this source from every other in the cache."""
    files: Callable[[], list[Path]]
    """Downloads them if need be, so it is called only when the store must be built."""
    needles: int | None = None
    """The count that the files are named for."""
    origin: Origin | None = None
    """What the files are taken to be, unless their content says otherwise."""
    stamp: str = ""
    """Changes whenever a file does."""
    bands: dict[str, Bin] = field(default_factory=dict)
    """By file name, where each file is one band and can be used without the others."""
    is_publishers: bool = False
    """It comes straight from its publisher, so a surprise in it is ours to live with."""


def counts_file(path: Path) -> Path:
    """Where `mrcr prepare --to` keeps a file's token counts and origin."""
    return path.with_name(f"{path.name}.mrcr.json")


def local_source(
    files: list[Path],
    needles: int | None = None,
    origin: Origin | None = None,
    bands: dict[str, Bin] | None = None,
) -> Source:
    try:
        stats = [path.stat() for path in (*files, *filter(Path.exists, map(counts_file, files)))]
    except OSError as error:
        raise MrcrError(f"Could not read {error.filename}: {error.strerror}. Copy it again.") from error
    # The change time moves even when a copy keeps the size and the modification time.
    stamp = repr([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
    return Source(repr((list(map(str, files)), needles)), lambda: files, needles, origin, stamp, bands or {})


def existing_path(data: str) -> Path:
    path = Path(data).expanduser().absolute()
    if not (data and path.exists()):
        raise MrcrError(f"There is no file or folder at {path}. Give data= a local path, or demo.")
    return path


def published_needles(needles: int | None) -> int:
    if needles not in (None, *PUBLISHED_NEEDLES):
        raise MrcrError(f"needles={needles} is not valid: the published sets have 2, 4 or 8.")
    return needles or DEFAULT_NEEDLES


def choose_needles(asked: int | None, held: set[int], where: object) -> int:
    chosen = asked or (min(held) if len(held) == 1 else DEFAULT_NEEDLES)
    if chosen not in held:
        counts = ", ".join(map(str, sorted(held)))
        raise MrcrError(f"{where} has no rows with {chosen} needles. Set needles to one of: {counts}.")
    return chosen
