"""Changes that last for a `with` block."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")
# Both by the owner's id and the attribute's name.
_users: Counter[tuple[int, str]] = Counter()
_originals: dict[tuple[int, str], object] = {}


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Requests and runs overlap, so the first value stays until the last of those who need it has finished."""
    key = id(owner), name
    if not _users[key]:
        _originals[key] = getattr(owner, name)
        setattr(owner, name, value)
    _users[key] += 1
    try:
        yield
    finally:
        _users[key] -= 1
        if not _users[key]:
            del _users[key]
            _restore(owner, name, _originals.pop(key))


def _restore(owner: object, name: str, original: object) -> None:
    if getattr(original, "__self__", None) is owner:  # a method, which its class still has
        delattr(owner, name)
    else:
        setattr(owner, name, original)


@contextmanager
def holding(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def environment_with(variables: Mapping[str, str | None]) -> Iterator[None]:
    """A value of None unsets its variable."""
    before = {name: os.environ.get(name) for name in variables}
    _set_variables(variables)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
