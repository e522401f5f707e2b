"""What we assume of Inspect's recovery of a killed run: of one that is alive, it says "still running"."""

from inspect_ai.log import RecoveryNotAvailable, recover_eval_log


class StillRunningError(Exception):
    pass


def recover_killed(location: str, output: str | None) -> str | None:
    """Write a log that also has the rows in Inspect's live buffer. Returns None if that was done before."""
    try:
        return recover_eval_log(location, output, cleanup=output is None, allow_no_buffer=True).location
    except RecoveryNotAvailable as error:
        if "still running" in str(error):
            raise StillRunningError from error
        return None
