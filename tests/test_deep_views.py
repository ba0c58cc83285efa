"""Views that were built in a loop, and so are thousands of nodes deep."""

import copy
import pickle

import numpy as np
import pytest
import shardfeed as sf
from hypothesis import given
from hypothesis import strategies as st
from support import joined, loader, order

DEPTH = 1500
STEPS = {
    "concat": (lambda view, part: sf.concat([view, part]), lambda rows: [*rows, *range(5)]),
    "concat in front": (lambda view, part: sf.concat([part, view]), lambda rows: [*range(5), *rows]),
    "subsets": (lambda view, part: view.subset([1, 2, 4, 0, 3]), lambda rows: [rows[n] for n in (1, 2, 4, 0, 3)]),
    "both": (lambda view, part: sf.concat([view, part]).subset(slice(4, None)), lambda rows: [*rows[4:], *range(5)]),
}


@pytest.fixture(scope="module")
def part(make):
    return make({"y": np.arange(5)})


@pytest.mark.parametrize(("step", "model"), STEPS.values(), ids=STEPS)
def test_a_deep_view_is_read_pickled_and_resumed(part, step, model):
    view, rows = part, list(range(5))
    for _ in range(DEPTH):
        view, rows = step(view, part), model(rows)
    assert view[:]["y"].tolist() == rows == copy.deepcopy(view)[:]["y"].tolist()

    feeder = loader(view, len(rows) // 2, shuffle=True)
    batches = iter(feeder)
    next(batches)
    resumed = pickle.loads(pickle.dumps(feeder))
    resumed.load_state_dict(feeder.state_dict())
    rest = joined(resumed)
    assert rest["_index"].tolist() == order(batches) and rest["y"].tolist() == [rows[n] for n in rest["_index"]]


def test_weights_and_sequences_of_a_deep_concat(part):
    view = part
    for _ in range(DEPTH):
        view = sf.concat([view, part])
    # Its parts are the two that were given last.
    assert set(order(loader(view, 100, shuffle=True, weights=[0, 1]))) == set(range(5 * DEPTH, 5 * DEPTH + 5))
    assert view.sequences({"y": range(4)})[:]["y"].tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]] * (DEPTH + 1)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 6), st.integers(0, 3)), max_size=6))
def test_seams_are_where_the_leaf_changes(part, steps):
    view = part
    for in_front, start, cut in steps:
        view = sf.concat([part, view] if in_front else [view, part])
        view = view.subset(slice(start, len(view) - cut))
    leaves, _, _ = view._view.locations(np.arange(len(view)))
    assert view._view.node.seams() == (np.flatnonzero(np.diff(leaves)) + 1).tolist()
