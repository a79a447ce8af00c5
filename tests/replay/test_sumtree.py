import numpy as np
import pytest

from chainerdqn._support.errors import InputError
from chainerdqn.replay import SumTree

from .oracle import find


def tree_of(values, capacity=None):
    tree = SumTree(capacity or len(values))
    tree.update(np.arange(len(values)), values)
    return tree


@pytest.mark.parametrize("capacity", [1, 2, 7, 8, 9, 63, 64, 65, 513, 5000])
def test_matches_a_cumulative_sum(capacity):
    rng = np.random.default_rng(capacity)
    tree, values = SumTree(capacity), np.zeros(capacity)
    for _ in range(20):
        indices = rng.integers(capacity, size=40)
        new = np.append(rng.integers(9, size=39) * rng.integers(2, size=39), 1)  # whole, so sums are exact
        tree.update(indices, new)
        for index, value in zip(indices, new, strict=True):
            values[index] = value
        masses = rng.integers(2 * values.sum() + 3, size=200) / 2
        assert tree.total == values.sum()
        assert np.array_equal(tree.find(masses), find(values, masses))


@pytest.mark.parametrize("seed", range(20))
def test_masses_near_any_boundary_find_a_filled_leaf(seed):
    rng = np.random.default_rng(seed)
    values = 10 ** rng.uniform(-12, 12, 100) * rng.integers(2, size=100)
    tree = tree_of(values, capacity=500)
    edges = np.append(np.cumsum(values), tree.total)
    leaves = tree.find(np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)]))
    assert (values[leaves] > 0).all()


def test_a_million_updates_leave_no_error_in_the_total():
    rng, tree = np.random.default_rng(0), SumTree(1000)
    for _ in range(1000):
        tree.update(rng.integers(1000, size=1000), 10 ** rng.uniform(-8, 8, 1000))
    tree.update(range(1000), np.ones(1000))
    assert tree.total == 1000


def test_worked_examples():
    assert tree_of([1, 1, 1]).find([0.5, 1.5, 2.5]).tolist() == [0, 1, 2]
    assert np.bincount(tree_of([10, 5, 2]).find(np.arange(17))).tolist() == [10, 5, 2]
    assert tree_of([0, 1]).find([0]).tolist() == [1]


@pytest.mark.parametrize(
    ("indices", "values", "message"),
    [
        ([0, 1], [5, np.nan], r"values\[1\] is nan"),
        ([0, 1], [5, np.inf], r"values\[1\] is inf"),
        ([0, 1], [5, -1e-9], r"values\[1\] is -1e-09"),
        ([0, 1], [1e308, 1e308], r"values\[0\] is 1e\+308"),
        ([0, 3], [5, 5], r"indices\[1\] is 3"),
        ([0, -1], [5, 5], r"indices\[1\] is -1"),
        ([0, 1], [5], r"values must have shape \(2,\)"),
        ([0.5], [5], "indices must hold int64"),
        ([[0]], [5], "one dimension"),
        ([0], ["5"], "values must hold float64"),
    ],
)
def test_a_bad_update_is_named_and_changes_nothing(indices, values, message):
    tree = tree_of([1, 1, 1])
    with pytest.raises(InputError, match=message):
        tree.update(indices, values)
    assert tree.find([0.5, 1.5, 2.5]).tolist() == [0, 1, 2]
    tree.update([2], [1])  # recomputes the total from the leaves
    assert tree.total == 3


@pytest.mark.parametrize("mass", [np.nan, np.inf, -1])
def test_a_bad_mass_is_refused(mass):
    with pytest.raises(InputError, match=r"masses\[0\]"):
        tree_of([1]).find([mass])


def test_an_empty_tree_has_nothing_to_find():
    with pytest.raises(InputError, match="every value"):
        SumTree(9).find([0])


@pytest.mark.parametrize("capacity", [0, -1, 2.5, None, 2**40, 2**70])
def test_a_bad_capacity_is_refused(capacity):
    with pytest.raises(InputError, match="capacity"):
        SumTree(capacity)


def test_arguments_are_left_alone():
    masses = np.array([0.5, 70.5])
    tree_of(np.ones(100)).find(masses)
    assert masses.tolist() == [0.5, 70.5]
