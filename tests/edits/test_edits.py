"""Mutation: the effect of each edit, and the invariants that sequences of edits preserve."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems
from gym_atlas.levels.tiles import DOORS, KEYS, LOCKED_DOORS, MOVABLES, WALL, list_tiles
from gym_atlas.wrappers.spaces import AtlasSpace, EditSettings
from gym_atlas.wrappers.spaces.atlas import CAVE_EDITS, EDITS, HINDSIGHT_EDITS, PAPER_EDITS

MUTATIONS = [name for name in EDITS if name not in (*HINDSIGHT_EDITS, *CAVE_EDITS)]
TASK_EDITS = {"switch_proposition", "insert_state", "remove_state", "retarget", "add_step"}
TASK_EDITS |= {"add_branch", "add_avoidance", "keep_locked"}


def measure_problem(problem):
    grid, edges = problem.level.grid, problem.task.edges
    tile_masks = {"movables": MOVABLES, "doors": DOORS, "locks": LOCKED_DOORS, "keys": KEYS}
    counts = {name: np.isin(grid, list_tiles(tiles)).sum() for name, tiles in tile_masks.items()}
    return counts | {
        "walls": (grid == WALL).sum(),
        "cells": grid.size,
        "edges": len(edges),
        "literals": sum(len(edge.literals) for edge in edges),
        "states": len({state for edge in edges for state in edge[:2]}),
    }


EFFECTS = {
    "add_object": lambda delta: (delta["movables"], delta["walls"], delta["doors"]) == (1, 0, 0),
    "remove_object": lambda delta: (
        (delta["movables"], delta["walls"], delta["doors"]) == (-1, 0, 0)
    ),
    "move_object": lambda delta: not any(delta.values()),
    "replace_object": lambda delta: delta["movables"] == delta["doors"] == 0,
    "replace_door": lambda delta: delta["movables"] == delta["doors"] == delta["keys"] == 0,
    "move_agent": lambda delta: not any(delta.values()),
    "add_rooms": lambda delta: delta["cells"] > 0 and delta["doors"] > 0 and delta["movables"] == 0,
    "remove_rooms": lambda delta: delta["cells"] < 0 and delta["movables"] <= 0,
    "switch_proposition": lambda delta: not any(delta.values()),
    "insert_state": lambda delta: delta["states"] == delta["edges"] == 1,
    "remove_state": lambda delta: delta["states"] < 0,
    "add_wall": lambda delta: delta["walls"] > 0 and delta["movables"] == 0,
    "remove_wall": lambda delta: delta["walls"] + delta["doors"] < 0 and delta["movables"] == 0,
    "add_door": lambda delta: delta["doors"] == 1 and delta["movables"] == 0,
    "block_passage": lambda delta: (delta["movables"], delta["walls"], delta["doors"]) == (1, 0, 0),
    "lock_door": lambda delta: (
        delta["doors"] == 0 and delta["locks"] >= 0 and delta["movables"] == delta["keys"]
    ),
    "retarget": lambda delta: not any(delta.values()),
    "add_step": lambda delta: delta["states"] == delta["edges"] == 1,
    "add_branch": lambda delta: delta["edges"] == delta["states"] + 1,
    "add_avoidance": lambda delta: delta["literals"] == 1,
    "keep_locked": lambda delta: delta["states"] == delta["edges"] == 1,
}


@pytest.mark.parametrize("task_kind", ["sequential", "dag"])
@pytest.mark.parametrize("name", MUTATIONS)
def test_each_edit_has_expected_effect(name, task_kind):
    space, rng = AtlasSpace(task_kind=task_kind), np.random.default_rng(0)
    parents = space.sample(100, rng)
    children, edits = space.edit_problems(parents, EditSettings([name]), rng)
    changed_count = 0
    for parent, child, row in zip(
        space.unpack(parents), space.unpack(children), edits, strict=True
    ):
        if not row.any():
            assert child == parent
            continue
        assert [space.edits[edit - 1] for edit in row if edit] == [name]
        assert child.level == parent.level if name in TASK_EDITS else child.task == parent.task
        before, after = measure_problem(parent), measure_problem(child)
        assert EFFECTS[name]({key: after[key] - before[key] for key in before})
        changed_count += child != parent
    assert changed_count >= 15


@pytest.mark.parametrize(("key", "is_applicable"), [("kr", True), ("kb", False)])
def test_keep_locked_references_only_unlockable_doors(key, is_applicable):
    level = Level.parse(f"""
        ## ## ## ## ## ## ##
        ## {key} >. xr .. og ##
        ## .. .. xy .. .. ##
        ## ## ## ## ## ## ##""")
    space, problem = AtlasSpace(), Problem(level, RewardMachine.chain("carrying_key"))
    edited, _ = space.edit_problems(
        space.pack([problem] * 50), EditSettings(["keep_locked"]), np.random.default_rng(0)
    )
    edges = [edge for child in space.unpack(edited) for edge in child.task.edges]
    added = {literal for edge in edges for literal in edge.literals} - {"carrying_key"}
    assert bool(added) == is_applicable
    assert all(name.endswith(("door_red_locked", "door_locked")) for name in added)


@pytest.mark.parametrize("task_kind", ["sequential", "dag"])
def test_long_edit_sequences_produce_valid_problems(task_kind, tmp_path):
    space, rng = AtlasSpace(task_kind=task_kind), np.random.default_rng(1)
    problems, edit_counts = space.sample(100, rng), Counter()
    for _ in range(60):
        problems, edits = space.edit_problems(problems, EditSettings(MUTATIONS, (7, 10)), rng)
        assert (space.checked(problems) == problems).all()
        edit_counts.update(edits[edits > 0].tolist())
    assert len(edit_counts) == len(MUTATIONS)

    unpacked = list(space.unpack(problems))
    assert (space.pack(unpacked) == problems).all()  # so equal problems have equal ids
    save_problems(unpacked, tmp_path / "set.npz")
    assert list(load_problems(tmp_path / "set.npz").values()) == unpacked
    for level, task in ((problem.level, problem.task) for problem in unpacked):
        level.save(tmp_path / "level.yaml"), task.save(tmp_path / "task.yaml")
        assert Level.load(tmp_path / "level.yaml") == level
        assert RewardMachine.load(tmp_path / "task.yaml") == task

    envs = gym.make_vec("Atlas-MultiRoom-v0", num_envs=100, task_kind=task_kind)
    observations, _ = envs.reset(options={"problems": unpacked})
    assert (observations["rm_state"] != 1).all()


def test_paper_edits_respect_paper_limits():
    space, rng = AtlasSpace(rooms=1, objects=1, task_length=1), np.random.default_rng(2)
    problems, max_counts = space.sample(300, rng), Counter()
    for _ in range(40):
        problems, _ = space.edit_problems(problems, EditSettings(PAPER_EDITS, (7, 10), 6, 6), rng)
    for problem in space.unpack(problems):
        counts = measure_problem(problem)
        max_counts[problem.level.grid.shape] = max(
            max_counts[problem.level.grid.shape], counts["movables"] + counts["doors"]
        )
        max_counts["states"] = max(max_counts["states"], counts["states"])
    assert max_counts.pop("states") == 6
    object_limits = {(7, 7): 5, (7, 13): 10, (13, 13): 15, (13, 19): 20}
    assert max_counts.keys() == object_limits.keys()
    assert all(max_counts[shape] <= limit for shape, limit in object_limits.items())


def test_edits_preserve_door_under_agent():
    space, rng = AtlasSpace(rooms=2), np.random.default_rng(3)
    open_doors = [tile for tile in list_tiles(DOORS) if tile not in list_tiles(LOCKED_DOORS)]
    sampled = space.unpack(space.sample(1, rng))[0]
    grid = sampled.level.grid.copy()
    grid[3, 6] = min(open_doors)
    parent = Problem(Level(grid, (6, 3), 0), sampled.task)
    names = [name for name in MUTATIONS if name != "move_agent"]
    children, _ = space.edit_problems(
        space.pack([parent] * 300), EditSettings(names, (15, 15)), rng
    )
    for level in (child.level for child in space.unpack(children)):
        x, y = level.position
        assert level.grid[y, x] == grid[3, 6]
        assert Level.from_yaml(level.to_yaml()) == level


def test_edits_respect_environment_limits():
    space = AtlasSpace(
        rooms=1, task_length=1, max_size=13, max_states=3, max_edges=3, max_literals=1
    )
    rng = np.random.default_rng(4)
    problems = space.sample(200, rng)
    for _ in range(20):
        problems, _ = space.edit_problems(problems, EditSettings(MUTATIONS, (7, 10)), rng)
    assert (space.checked(problems) == problems).all()
    assert max(measure_problem(problem)["states"] for problem in space.unpack(problems)) == 3
