"""Gathers a set's material from the source that the user chose, and makes the assembler for it."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.toolbox.synthesis.assembler import Assembler, RowPlan, TooLittleMaterialError
from inspect_mrcr.toolbox.synthesis.builtin_writer import BuiltInWriter
from inspect_mrcr.toolbox.synthesis.material import Material
from inspect_mrcr.toolbox.synthesis.model_writer import ModelWriter, slots_for
from inspect_mrcr.toolbox.synthesis.other_sets import Exclusion
from inspect_mrcr.toolbox.synthesis.shared_chats import SharedChatAssembler, fewest_groups
from inspect_mrcr.toolbox.synthesis.text_files import TextReader

# A guess at a model's writing, made before any is seen, and how often a shortfall is made up.
TOKENS_PER_CALL, TOP_UPS = 300, 3


@dataclass(frozen=True)
class Gatherer:
    needles: int
    plans: list[RowPlan]
    seed: int
    questions: int
    passages: list[tuple[str, str]]
    reader: TextReader
    exclusion: Exclusion

    @property
    def _tokens_wanted(self) -> int:
        """Among documents, writings are only the needles and a few other keys."""
        return 0 if self.passages else self.plans[-1].tokens

    def from_texts(
        self, texts: Iterable[tuple[str, str]], write_needle: Callable[[str, random.Random], str] | None = None
    ) -> Assembler:
        self.exclusion.left_out = 0
        material = Material.of(self.exclusion.allowed(texts), self.exclusion.allowed(self.passages))
        material.write_needle = write_needle
        self.reader.report()
        try:
            if self.passages and not material.passages:
                raise TooLittleMaterialError("No passage of the documents is left. Give other --documents.")
            if self.questions > 1:
                rows_per_bin = sum(plan.bin == self.plans[0].bin for plan in self.plans)
                return SharedChatAssembler(
                    material, self.needles, self.plans, self.seed, min(self.questions, rows_per_bin)
                )
            return Assembler(material, self.needles, self.plans, self.seed)
        except TooLittleMaterialError as error:
            if not self.exclusion.left_out:
                raise
            message = f"--exclude took out {self.exclusion.left_out:,} texts. {error.message}"
            raise TooLittleMaterialError(message, error.missing_tokens) from error

    def from_built_in_writer(self) -> Assembler:
        groups = fewest_groups(self.questions, self.needles)
        writer = BuiltInWriter(self.needles, self.plans[0].tokens, groups, self.exclusion.forbids)
        return self.from_texts(writer.writings(self._tokens_wanted, self.seed), writer.write)

    def from_model(self, writer: ModelWriter) -> Assembler:
        if self.passages:  # too few documents must be refused before anything is paid for
            self.from_built_in_writer()
        tokens = self._tokens_wanted
        per_key = self.needles + 1 + self.needles // 8  # so that a dropped text seldom costs a key
        calls, top_ups = max(tokens // TOKENS_PER_CALL + per_key, 4 * per_key), 0
        while True:
            slots = slots_for(calls, per_key)
            texts = writer.write(slots)
            try:
                return self.from_texts(texts)
            except TooLittleMaterialError as error:
                if top_ups == TOP_UPS or len(texts) < len(slots) / 4:
                    raise MrcrError(
                        f"Only {len(texts)} of {len(slots)} writings were usable, which is too little. {error.message} "
                        f"If many were cut off, raise --max-tokens. The writings are kept in {writer.journal}."
                    ) from error
                notify("The writings came out too few or too short, so more are needed.")
                share_missing = error.missing_tokens / (tokens - error.missing_tokens) if error.missing_tokens else 1
                calls, top_ups = len(slots) + int(len(slots) * share_missing * 1.1) + 1, top_ups + 1
