"""Bins, and the area over them."""

import pytest

from inspect_mrcr.rules.bins import Bin, K, area_weights, bins_between


@pytest.mark.parametrize(
    ("tokens", "label"), [(4000, "4k-8k"), (8192, "4k-8k"), (8193, "8k-16k"), (2**20, "512k-1m"), (2**20 + 1, "1m-2m")]
)
def test_an_edge_belongs_to_the_shorter_bin(tokens, label):
    assert Bin.of(tokens).label == label
    assert Bin.named(label) == Bin.of(tokens)


def test_the_area_is_the_trapezoid_rule_on_a_linear_axis():
    assert list(area_weights(bins_between(4 * K, 128 * K)).values()) == [n * K for n in (4, 12, 24, 48, 32)]
