"""Whether a server's count of a prompt shows that it dropped some."""

import random

import pytest

from inspect_mrcr.rules.prompt_cuts import Cut, PromptCounts, PromptSize, in_view_of_copy


def size(tokens, counted, chat=None):
    return PromptSize(4 * tokens, tokens, counted, chat or str(tokens))


def judged(prompt, others=(), window=None):
    counts = PromptCounts()
    for other in others:
        counts.add(other)
    return counts.judge(prompt, counts.usual_count(prompt), window)


@pytest.mark.parametrize(
    ("prompt", "others", "cut"),
    [
        (size(10_000, 8100), [], Cut.NONE),  # another tokenizer
        (size(10_000, 7000), [], Cut.DOUBTFUL),
        (size(10_000, 7000), [size(5000, 3500)], Cut.NONE),  # a denser one
        (size(10_000, 7000), [size(20_000, 14_000)], Cut.NONE),
        (size(10_000, 2500), [size(20_000, 4000)], Cut.DOUBTFUL),  # but none is so dense
        (size(10_000, 9000), [size(5000, 5000)], Cut.NONE),
        (size(10_000, 8800), [size(5000, 5000)], Cut.DOUBTFUL),
        (size(10_000, 8192), [size(5000, 5000)], Cut.CLEAR),
        (size(30_000, 8192), [], Cut.CLEAR),
        (size(30_000, 7000), [], Cut.DOUBTFUL),
        (size(30_000, 7000), [size(12_000, 7200)], Cut.CLEAR),
        (size(8500, 8192), [size(30_000, 8192)], Cut.DOUBTFUL),
        (size(8000, 8000), [size(30_000, 8192)], Cut.NONE),
        (size(30_000, 8192), [size(20_000, 20_000)], Cut.DOUBTFUL),  # it has read more than that
        (size(30_000, 2048, "a"), [size(30_010, 30_010, "a")], Cut.NONE),  # the rest was in its cache
        (size(30_000, 100), [size(12_000, 100)], Cut.DOUBTFUL),
    ],
)
def test_a_count_is_judged_by_the_others(prompt, others, cut):
    assert judged(prompt, others) is cut


def test_a_count_far_below_the_known_window_is_no_clear_cut():
    assert judged(size(30_000, 8192), window=32_768) is Cut.DOUBTFUL


def test_what_a_solver_made_of_a_row_is_cut_only_if_the_counts_stop_at_one_number():
    padded = PromptSize.of_request(200_000, 40_000, 10_000, counted=16_384)
    assert judged(padded) is Cut.NONE
    assert judged(padded, [size(20_000, 16_384)]) is Cut.CLEAR


@pytest.mark.parametrize(
    ("cut", "copied_from", "left"),
    [
        (Cut.CLEAR, 0.9, Cut.CLEAR),
        (Cut.CLEAR, 0.5, Cut.NONE),
        (Cut.CLEAR, 0.1, Cut.DOUBTFUL),
        (Cut.DOUBTFUL, 0.1, Cut.NONE),
    ],
)
def test_an_exact_copy_from_the_part_that_would_be_missing_counts_against_a_cut(cut, copied_from, left):
    assert in_view_of_copy(cut, copied_from, kept=0.25) is left


def random_run(rng, window):
    """Prompts of 4k to 128k tokens, at a server with a tokenizer of its own that drops whole messages."""
    density = rng.uniform(0.6, 1.5)
    for _ in range(60):
        tokens = round(4096 * 32 ** rng.random())
        whole = round(tokens * density * rng.uniform(0.97, 1.03))
        yield size(tokens, whole if whole <= window else window - rng.randrange(400)), whole


@pytest.mark.parametrize("seed", range(20))
def test_a_prompt_that_was_read_whole_is_never_a_clear_cut_and_in_the_end_is_not_marked(seed):
    prompts = [prompt for prompt, _ in random_run(random.Random(seed), window=2**20)]
    assert Cut.CLEAR not in {judged(prompt, prompts[:place]) for place, prompt in enumerate(prompts)}
    assert {judged(prompt, prompts) for prompt in prompts} == {Cut.NONE}


@pytest.mark.parametrize("seed", range(20))
def test_in_the_end_a_prompt_is_a_clear_cut_if_it_lost_a_fifth_and_not_if_it_lost_nothing(seed):
    rng = random.Random(seed)
    run = list(random_run(rng, window=rng.choice([16_384, 20_000, 32_768])))
    prompts = [prompt for prompt, _ in run]
    assert {judged(prompt, prompts) for prompt, whole in run if prompt.counted < 0.8 * whole} == {Cut.CLEAR}
    assert Cut.CLEAR not in {judged(prompt, prompts) for prompt, whole in run if prompt.counted == whole}
