"""Status 1 is an answer of some commands, such as "the candidate is worse". So a fault in those exits with 2."""

import os
import sys
import traceback
from contextlib import suppress
from typing import Any

import click

from inspect_mrcr._util.console import use_utf8_output
from inspect_mrcr._util.errors import MrcrError

ANSWERING = ("compare", "resume", "check")


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        use_utf8_output()
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.UsageError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if ctx.invoked_subcommand not in ANSWERING:
                raise
            with suppress(OSError):
                _show(error)
            _drop_unwritten_output()
            sys.exit(2)


def _show(error: BaseException) -> None:
    if isinstance(error, click.ClickException):
        error.show()
    elif isinstance(error, OSError):
        MrcrError(f"{error}. Check the path and the free space.").show()
    elif isinstance(error, KeyboardInterrupt | click.Abort):
        MrcrError("Stopped. The same command goes on from here.").show()
    else:
        traceback.print_exception(error)


def _drop_unwritten_output() -> None:
    """Python would try to write it again as it exits, and then change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
