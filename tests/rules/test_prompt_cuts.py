"""Whether a server's count of a prompt shows that it dropped some."""

import pytest

from inspect_mrcr.rules.prompt_cuts import PromptSize, prompt_was_cut, usual_count


@pytest.mark.parametrize(
    ("counted", "usual", "copied_from", "was_cut"),
    [
        (0, None, None, None),
        (8100, None, None, False),  # another tokenizer
        (7900, None, None, True),
        (9000, 10_000, None, False),
        (8800, 10_000, None, True),
        (4000, None, 0.1, False),  # the model has copied a needle that such a cut would have dropped
        (4000, None, 0.9, True),
    ],
)
def test_a_prompt_of_10000_tokens(counted, usual, copied_from, was_cut):
    assert prompt_was_cut(PromptSize(40_000, 10_000, counted), usual, copied_from) is was_cut


def test_only_clearly_shorter_prompts_show_the_usual_count():
    prompt = PromptSize(40_000, 10_000, 9000)
    assert usual_count(prompt, [PromptSize(39_000, 9750, 9000)]) is None
    assert usual_count(prompt, [PromptSize(4000, 1000, 1200)]) == 12_000
