"""A server that the user names only by its address gets a key that is meant for it, and no hosted provider's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# Inspect works out the variable's name from the account's.
ADDRESS_ACCOUNT, KEY_VARIABLE = "openai-api/mrcr-server", "MRCR_SERVER_API_KEY"


def server_key() -> str:
    """Most servers take any key, but Inspect must have one."""
    return os.environ.get(KEY_VARIABLE) or "none"


@contextmanager
def only_the_servers_key() -> Iterator[None]:
    """For making its client, which would add headers from variables such as OPENAI_CUSTOM_HEADERS."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    os.environ[KEY_VARIABLE] = server_key()
    try:
        yield
    finally:
        os.environ.update(hidden)
