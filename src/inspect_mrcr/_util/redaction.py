"""Settings as they may be shared: with no key, no token in an address, and no folder of the user's.

What is taken out gives way to a tag with the start of its hash, so two values that differed still differ. Cleaning
what is clean changes nothing, so a table matches its log whether or not it was clean when it was saved.
"""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from inspect_mrcr._util.files import text_sha256

REDACTED = "<redacted>"
"""What Inspect logs in place of a key that it recognises."""
_TAG = re.compile(r"hidden-[0-9a-f]{6}")

_KEY_NAME = re.compile(r"api_?key|secret|password|(?<![a-z])token$", re.IGNORECASE)
_SECRET_NAME = (
    r"api[-_]?key|secret|passw|credential|authoriz|cookie|signature|bearer"
    r"|(?:(?<![a-z])(?:token|key|auth|pass|pwd|sig|jwt)|(?:access|auth)token|(?-i:Token|Key))(?![\w-])"
)
# As Python, JSON or a header has it. Its closing quote may be missing, as in a name that was cut short.
_VALUE = r"""'[^']*'?|"[^"]*"?|\{[^}]*\}|\[[^]]*]|(?:Bearer |Basic )?[^\s,)}]+"""
_NAMED_SECRET = re.compile(rf"""((?:{_SECRET_NAME})[\w-]{{0,40}}['"]? ?[:=] ?)({_VALUE})""", re.IGNORECASE)
_WORD = re.compile(r"(Bearer )?([\w+/-]+)")
_KEY_PREFIX = re.compile(r"(?:sk|pk|xai|gsk|ghp)[-_].{8}")
_LONG_RUN = re.compile("[A-Za-z0-9]{20,}")
_URL = re.compile(r"""(?<![\w+.-])[a-zA-Z][\w+.-]*://[^\s'"`]*[^\s'"`),.;]""")
_URL_PARTS = re.compile(r"([^:]*://)(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(?:[?#](.*))?", re.DOTALL)
# Any other part of an address's path may be a token.
_USUAL_SEGMENT = re.compile(
    r"|v\d[a-z\d]{0,6}|api|openai|anthropic|inference|compat|chat|completions|models|deployments|engines|proxy|llm"
)
# A path that starts at the root, a drive or a home folder may follow a provider's name, as in `hf//data/model`.
_PATH_START = r"""(?:(?<![^\s'"`(=\[,])|(?<=\w/)|(?<=\w:)(?!//))"""
_FOLDER = re.compile(_PATH_START + r"""(?:~\w*|[A-Za-z]:|[/\\]+[^/\\'"`\s]+)(?:[/\\][^'"`\n]*)?(?=[/\\][^/\\\s'"`])""")
_ONLY_HOME = re.compile(
    _PATH_START + r"""(?:[A-Za-z]:)?[/\\]+(?:home|Users)[/\\]+[^/\\'"`\n]++(?![^'"`\n]*[/\\][^/\\\s'"`])"""
)


def is_secret(name: str, logged: object) -> bool:
    """Whether a `-M` argument is a key. It is no setting of the run, and is never taken from a log."""
    return bool(_KEY_NAME.search(name)) or REDACTED in str(logged)


def has_hidden_part(text: str) -> bool:
    return bool(_TAG.search(text))


def is_incomplete(text: str) -> bool:
    """Whether we or Inspect took something out of it, so that it can't be used to send a request."""
    return REDACTED in text or has_hidden_part(text)


def clean_settings(value: Any, name: str = "") -> Any:
    """Any JSON, at every depth. `name` is the key that it is under."""
    if re.search(_SECRET_NAME, name, re.IGNORECASE) and value and isinstance(value, str | dict | list):
        return _tag(str(value))
    if isinstance(value, dict):
        return {key: clean_settings(each, str(key)) for key, each in value.items()}
    if isinstance(value, list):
        return [clean_settings(each, name) for each in value]
    if not isinstance(value, str) or name == "revision":  # a commit looks like a key
        return value
    cleaned = _WORD.sub(_without_key, clean_text(value))
    return value if cleaned == value else clean_settings(cleaned)  # a tag may bring the parts of a path together


def _without_key(found: re.Match[str]) -> str:
    """Under any name, a key may show by a provider's prefix, or by a long run of both letters and digits."""
    bearer, word = found[1] or "", found[2]
    is_random = any(not (run.isalpha() or run.isdigit()) for run in _LONG_RUN.findall(word))
    return bearer + _tag(word) if bearer or is_random or _KEY_PREFIX.match(word) else word


@lru_cache(1024)  # each row of a log names who answered it
def clean_text(text: str) -> str:
    """Cleans a name, such as a model's or a label. Unlike in a setting, a long hash there is not taken for a key."""
    text = _URL.sub(lambda url: clean_address(url[0]), text)
    text = _NAMED_SECRET.sub(lambda found: found[1] + _tag(found[2]), text)
    return clean_paths(text)


def clean_paths(text: str) -> str:
    """A path keeps its last part, which names the checkpoint or the file, unless that is the user's name."""
    text = _ONLY_HOME.sub(lambda home: _tag(home[0]), text)
    return _FOLDER.sub(lambda folder: _tag(folder[0]), text)


def clean_address(address: str) -> str:
    if not (parts := _URL_PARTS.fullmatch(address if "://" in address else f"://{address}")):
        return _tag(address)
    scheme, user, host, path, query = parts.groups()
    if scheme.lower() in ("http://", "https://", "://"):
        path = "/".join(each if _USUAL_SEGMENT.fullmatch(each) else _tag(each) for each in path.split("/"))
    elif folder := path.rstrip("/").rpartition("/")[0][1:]:  # a file, or an object in a bucket
        path = f"/{_tag(folder)}{path[1 + len(folder) :]}"
    start = scheme if "://" in address else ""
    return start + (f"{_tag(user)}@" if user else "") + host + path + (f"?{_tag(query)}" if query else "")


def without_home(location: str) -> str:
    """A path that still leads to its file from here."""
    path = Path(location)
    if path.is_relative_to(Path.cwd()) and Path.cwd() not in Path.home().parents:
        return path.relative_to(Path.cwd()).as_posix()
    return f"~/{path.relative_to(Path.home()).as_posix()}" if path.is_relative_to(Path.home()) else location


def clean_location(location: str) -> str:
    """A log's path as a report or a table shows it, which may be read on another machine."""
    return clean_paths(without_home(location))


def _tag(secret: str) -> str:
    if secret.strip("'\"") == REDACTED or _TAG.fullmatch(secret):
        return secret
    return f"hidden-{text_sha256(secret)[:6]}"
