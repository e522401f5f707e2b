"""Changes to objects that we don't own. Each is undone when the last of those who need it has finished."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

Value = TypeVar("Value")
_INHERITED = object()
# Both by the owner's id and the attribute's name.
_users: Counter[tuple[int, str]] = Counter()
_originals: dict[tuple[int, str], object] = {}


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Requests overlap, so if the attribute has been replaced already, that value stays."""
    key = id(owner), name
    if not _users[key]:
        _originals[key] = vars(owner).get(name, _INHERITED)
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
    if original is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, original)


def wrapped(
    owner: object, name: str, wrapper: Callable[..., Any], only_in: ContextVar[Any]
) -> AbstractContextManager[None]:
    """Calls `wrapper(method, ...)` in place of the method, wherever the variable `only_in` has a value.

    Another task may be using the same object at the same time, and it gets the method as it was.
    """
    method = getattr(owner, name)

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if only_in.get() is None:
            return method(*args, **kwargs)
        return wrapper(method, *args, **kwargs)

    return replaced(owner, name, call)


@contextmanager
def holding(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Sets the variable for a while. `ContextVar.reset` would raise, since a row ends in another context."""
    earlier = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(earlier)
