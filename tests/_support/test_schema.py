import numpy as np
import pytest

from chainerdqn import InputError
from chainerdqn._support.schema import Rule, convert


@pytest.mark.parametrize(
    ("text", "count"),
    [("1e6", 10**6), ("1_000_000", 10**6), ("100k", 10**5), ("1.1M", 1_100_000), (5e4, 50_000), (np.int64(3), 3)],
)
def test_counts(text, count):
    result = convert("steps", text, int)
    assert result == count and type(result) is int


@pytest.mark.parametrize("bad", ["1.5", "", "k", "nan", "inf", "-1", "1e999999999", "1,000", True, None, [1], "sNaN"])
def test_what_is_no_count_is_refused_by_name(bad):
    with pytest.raises(InputError, match=r"^steps must be"):
        convert("steps", bad, int)


def test_other_kinds():
    assert convert("x", "False", bool) is False
    assert convert("x", "none", float | None) is None
    assert convert("x", "64,32", tuple[int, ...]) == (64, 32)
    assert convert("x", 20, tuple[int, ...]) == (20,)
    assert convert("x", "0.1", float, Rule(low=0.1, high=0.1)) == 0.1
