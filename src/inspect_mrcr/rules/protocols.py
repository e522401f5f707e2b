"""How each lab runs MRCR, and the names under which data is recorded."""

from dataclasses import dataclass

OPENAI_DATASET = "openai/mrcr"
DEEPMIND_DATASET = "deepmind/mrcr_v2"
CUSTOM_DATASET = "custom"
DEMO_DATASET = "demo"

# What a needle picked at random scores. DeepMind's figures, measured on its own set.
CHANCE = {2: 0.51, 4: 0.27, 8: 0.15}


@dataclass(frozen=True)
class Protocol:
    """The defaults of one way to run MRCR. Task options and Inspect's flags override them."""

    name: str
    grade: str = "openai"
    revision: str | None = None
    temperature: float = 0.0
    max_tokens: int | None = None
    max_words: int | None = None
    cache_prompt: bool | None = False
    """Off where no prompt is sent twice, since providers charge for writing their cache."""
    fixed_settings: bool = False
    """The name stands for these exact settings, so a run that changes one is called modified."""


OPENAI = Protocol("openai")
HELM = Protocol("helm", revision="original", max_tokens=2000, max_words=131_072, fixed_settings=True)
DEEPMIND = Protocol("deepmind", grade="deepmind", temperature=1.0, cache_prompt=None)
PROTOCOLS = {protocol.name: protocol for protocol in (OPENAI, HELM, DEEPMIND)}


def count_words(text: str) -> int:
    """A message's words as HELM counts them: an empty message is one word."""
    return len(text.split()) or 1
