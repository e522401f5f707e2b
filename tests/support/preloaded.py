"""What every command would import or read for itself. See `processes.py`."""

import gc
from contextlib import suppress
from importlib import import_module

# Some of these are Inspect's own business, and only make the tests faster.
for name in (
    "anthropic",
    "anyio._backends._asyncio",
    "chardet",
    "httpcore2",
    "openai.resources.chat.chat",
    "pyarrow.parquet",
    "rich.markdown",
    "inspect_ai._cli.main",
    "inspect_ai.agent._acp.server",
    "inspect_ai.hooks",
    "inspect_ai.model._providers.anthropic",
    "inspect_ai.model._providers.openai_compatible",
):
    with suppress(ImportError):
        import_module(name)
import_module("inspect_ai.model").get_model_info("gpt-4.1")
import_module("tiktoken").get_encoding("o200k_base")
gc.freeze()
