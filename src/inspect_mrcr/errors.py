"""The one error that users are meant to see."""

import click


class MrcrError(click.ClickException):
    """Bad input or a broken set-up. The message names the cause and the cure.

    It is a `ClickException` because Inspect's command line prints those without a traceback.
    """
