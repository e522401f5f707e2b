"""How each lab runs MRCR, and the names under which data is recorded."""

from dataclasses import dataclass

OPENAI_TASK, DEEPMIND_TASK = "mrcr", "deepmind_mrcr_v2"
OPENAI_DATASET, DEEPMIND_DATASET = "openai/mrcr", "deepmind/mrcr_v2"
CUSTOM_DATASET, DEMO_DATASET = "custom", "demo"
OPENAI_COMMITS = {
    "fixed": "f4c69fae7cf81f7ca26b9fee34b392a50f6b8a1d",
    "original": "204b0d4e8d9ca5c0a90bf942fdb2a5969094adc0",
}
PUBLISHED_NEEDLES = (2, 4, 8)
OPENAI_KINDS = (
    "song", "email", "poem", "diary entry", "formal letter", "short essay", "short news article", "riddle",
    "short scene in a play", "social media post",
)  # fmt: skip

# What a needle picked at random scores. DeepMind's figures, measured on its own set.
CHANCE = {2: 0.51, 4: 0.27, 8: 0.15}


@dataclass(frozen=True)
class LabProtocol:
    """The defaults of one way to run MRCR. Task options and Inspect's flags override them."""

    name: str
    task: str = OPENAI_TASK
    grade: str = "openai"
    revision: str | None = None
    bins: str | None = None
    temperature: float = 0.0
    max_tokens: int | None = None
    max_words: int | None = None
    fixed_settings: bool = False
    """The name stands for these exact settings, so a run that changes one is called modified."""
    refuses: tuple[str, ...] = ()
    """Options that mean nothing here."""


# A task's first protocol is its default.
_PROTOCOLS = (
    LabProtocol("openai"),
    LabProtocol("helm", revision="original", max_tokens=2000, max_words=131_072, fixed_settings=True),
    LabProtocol(
        "deepmind",
        DEEPMIND_TASK,
        grade="deepmind",
        bins="4k-128k",
        temperature=1.0,
        refuses=("revision", "protocol", "max_words"),
    ),
)
PROTOCOLS = {protocol.name: protocol for protocol in _PROTOCOLS}


def count_words(text: str) -> int:
    """A message's words as HELM counts them: an empty message is one word."""
    return len(text.split()) or 1
