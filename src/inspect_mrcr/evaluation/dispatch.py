"""Sends a run's rows so that what they repeat is read from the provider's cache, and nothing else is written to it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSpec
from inspect_ai.model import ModelOutput, get_model
from inspect_ai.solver import TaskState

from inspect_mrcr.calls.caching import Reuse, mark_for_cache
from inspect_mrcr.calls.referee import Referee, Server
from inspect_mrcr.evaluation.queueing import ChatQueue, Release, wait_for_batch_room
from inspect_mrcr.store.entries import Entry

# Where Inspect's adaptive concurrency starts.
USUAL_CONNECTIONS = 20
MISSES_BEFORE_WARNING = 3


class Dispatcher:
    def __init__(
        self,
        task: EvalSpec,
        samples: list[Sample],
        requests: dict[str, int],
        batch_tokens: int | None,
        warn: Callable[[str], None],
    ) -> None:
        """`requests` is how many epochs each row has to run."""
        config = task.model_generate_config
        self.is_batched = bool(config.batch)
        self._batch_tokens, self._server = batch_tokens, Server(warn)
        connections = config.max_connections or USUAL_CONNECTIONS
        self._queue = ChatQueue(connections)
        self._releases: dict[str, list[Release]] = defaultdict(list)
        self._hits = self._misses = 0

        self._questions = Counter((sample.metadata or {}).get("transcript") or str(sample.id) for sample in samples)
        # Inspect starts every row's first epoch before any row's second, by when a cache has long forgotten it.
        total = sum(requests.values())
        epochs_are_close = len(samples) <= 2 * connections or (task.config.max_samples or 0) >= total
        self._repeated_rows = {row for row, count in requests.items() if count > 1 and epochs_are_close}
        self._advice = None
        if total > len(samples) and not (epochs_are_close or self.is_batched):
            self._advice = f"To have a row's later epochs read from the cache, run with --max-samples {total}."

    async def wait_for_turn(self, state: TaskState, entry: Entry) -> bool:
        """Says whether the row should find its chat in the cache. `release` must follow, whatever happens."""
        if self._advice:
            self._server.warn(self._advice)
        releases = self._releases[state.uuid]
        if self._batch_tokens:
            await wait_for_batch_room(str(state.model), entry.prompt_tokens, self._batch_tokens, releases)
        return self._is_queued(entry) and await self._queue.enter(entry.chat, releases)

    def release(self, state: TaskState) -> None:
        for release in self._releases.pop(state.uuid, []):
            release()

    def referee(self, entry: Entry, characters: int, expects_hit: bool) -> Referee:
        has_other_questions = self._questions[entry.chat] > 1
        reuse = Reuse(entry.question, characters, has_other_questions or self._is_queued(entry), has_other_questions)
        prepare = partial(mark_for_cache, get_model(), reuse)
        return Referee(self._server, prepare, partial(self._note_reply, entry, reuse, expects_hit))

    def _is_queued(self, entry: Entry) -> bool:
        # In a batch, a second round would take longer than the cache lasts.
        return not self.is_batched and (self._questions[entry.chat] > 1 or entry.id in self._repeated_rows)

    def _note_reply(self, entry: Entry, reuse: Reuse, expects_hit: bool, output: ModelOutput) -> None:
        if self._is_queued(entry):
            self._queue.note_cached(entry.chat)
        if not (usage := output.usage):
            return
        if expects_hit and get_model().config.cache_prompt is not False:
            self._hits += bool(usage.input_tokens_cache_read)
            self._misses += not usage.input_tokens_cache_read
            if self._misses >= MISSES_BEFORE_WARNING and not self._hits:
                self._server.warn(
                    "The server reports no cache hits, so each repeat of a chat may be paid for in full. Turn on its "
                    "prefix cache (vLLM reports hits only with --enable-prompt-tokens-details)."
                )
        is_unasked = not reuse.is_repeated and not get_model().config.cache_prompt
        if is_unasked and 2 * (usage.input_tokens_cache_write or 0) > entry.prompt_tokens:
            self._server.warn(
                "The provider is writing whole prompts to its cache, which may cost a quarter more, and none is sent "
                "twice. Behind a proxy for OpenAI, run with -M explicit_prompt_cache=true or -M responses_api=false."
            )
