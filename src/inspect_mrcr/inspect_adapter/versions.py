"""What the user is told when their Inspect no longer has something that this package relies on."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from inspect_mrcr._util.errors import MrcrError

TESTED_VERSION = "0.3.299"


def broken_assumption(what: str) -> MrcrError:
    return _untested(f"no longer {what}, so no request was sent")


def _untested(what_it_does: str) -> MrcrError:
    return MrcrError(
        f"Inspect {version('inspect-ai')} {what_it_does}: upgrade inspect-mrcr, or run "
        f"`pip install inspect-ai=={TESTED_VERSION}` for the version that it was tested with."
    )


@contextmanager
def changes_explained() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if not (error.name or "").startswith("inspect_ai"):
            raise
        cause = str(error).partition(" (")[0]  # what follows is a path
        raise _untested(f"has changed something that inspect-mrcr needs ({cause})") from error
