"""Every collection of problems can be drawn, packed and saved, and no argument is ignored."""

import numpy as np
import pytest

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems
from gym_atlas.problems.batch import ProblemBatch, ProblemList
from gym_atlas.problems.problem_set import ProblemSet
from gym_atlas.rendering import as_text, contact_sheet, picture

PROBLEMS = [
    Problem(Level.parse(f"# # # # #\n# > . {cell} #\n# # # # #"), RewardMachine.chain("front_key"))
    for cell in ("kr", "kb", "kg")
]
BATCH = ProblemBatch.pack(PROBLEMS)
COLLECTIONS = {
    "slice": lambda: ProblemList(BATCH)[:2],
    "list": lambda: PROBLEMS[:2],
    "iterator": lambda: iter(PROBLEMS[:2]),
    "dict values": lambda: dict(enumerate(PROBLEMS[:2])).values(),
    "batch": lambda: BATCH.take(np.arange(2)),
    "set": lambda: ProblemSet(BATCH.take(np.arange(2))),
}


@pytest.mark.parametrize("name", COLLECTIONS)
def test_every_collection_is_accepted(tmp_path, name):
    create_collection, expected = COLLECTIONS[name], {"0": PROBLEMS[0], "1": PROBLEMS[1]}
    np.testing.assert_array_equal(contact_sheet(create_collection()), contact_sheet(expected))
    assert ProblemList(ProblemBatch.pack(create_collection())) == PROBLEMS[:2]
    save_problems(create_collection(), tmp_path / "set.npz")
    assert load_problems(tmp_path / "set.npz") == expected


def test_an_empty_slice_raises():
    with pytest.raises(ValueError, match="at least one problem"):
        contact_sheet(ProblemList(BATCH)[:0])


@pytest.mark.parametrize("draw", [picture, as_text])
def test_teammates_may_be_an_iterator(draw):
    teammates = [Level(PROBLEMS[0].level.grid, (2, 1))]
    expected = draw(PROBLEMS[0], teammates=teammates)
    np.testing.assert_array_equal(draw(PROBLEMS[0], teammates=iter(teammates)), expected)


def test_an_even_view_size_raises():
    with pytest.raises(ValueError, match="view_size must be odd, got 4"):
        picture(PROBLEMS[0], view_size=4)
