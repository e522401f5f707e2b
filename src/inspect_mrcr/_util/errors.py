"""The one error that users are meant to see."""

import locale
from importlib.metadata import version

import click

TESTED_INSPECT = "0.3.299"


class MrcrError(click.ClickException):
    """Bad input or a broken set-up. The message names the cause and the cure.

    It is a `ClickException` because Inspect's command line prints those without a traceback.
    """


def check_format(found: object, known: int, what: object) -> None:
    """Files that users keep carry a format number. One from the future may mean something else by its fields."""
    if not isinstance(found, int) or found > known:
        raise MrcrError(f"{what} was written by a later release (format {found}). Upgrade inspect-mrcr.")


def inspect_has_changed(what: str) -> MrcrError:
    return MrcrError(
        f"Inspect {version('inspect-ai')} no longer {what}, so no request was sent: upgrade inspect-mrcr, or run "
        f"`pip install inspect-ai=={TESTED_INSPECT}` for the version that it was tested with."
    )


def in_locale(text: str) -> str:
    """Inspect writes an error's traceback in the locale's encoding, and crashes on a character that it lacks."""
    encoding = locale.getpreferredencoding(do_setlocale=False)
    return text.encode(encoding, errors="backslashreplace").decode(encoding)
