"""Whether two responses came from one model."""

import pytest

from inspect_mrcr.rules.answerers import Answerer, are_the_same, is_another_model


@pytest.mark.parametrize(
    ("now", "is_another"),
    [
        (Answerer("m", "Alpha", "fp16"), False),
        (Answerer("m", "Beta"), False),  # another host of the same model
        (Answerer(), False),
        (Answerer("m-2"), True),
        (Answerer("m", loaded_model="awq"), True),
    ],
)
def test_another_model_has_another_name_or_other_weights(now, is_another):
    assert is_another_model(now, [Answerer("m", "Alpha", "fp16")]) == is_another


def test_what_a_server_has_loaded_says_more_than_the_name_that_it_repeats():
    assert are_the_same(Answerer("a", loaded_model="fp16"), Answerer("b", loaded_model="fp16"))
    assert not are_the_same(Answerer("a", loaded_model="fp16"), Answerer("a", loaded_model="awq"))
