"""Grid dynamics and observations, compared with MiniGrid's implementation."""

import itertools

import numpy as np
import pytest
from cases import UNSOLVABLE_TASK, sample_level, start_episode
from minigrid.core.actions import Actions
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall
from minigrid.minigrid_env import MiniGridEnv

from gym_atlas import Problem
from gym_atlas.engine.physics import ACTION_NAMES
from gym_atlas.levels.tiles import (
    DECODING,
    ENCODING,
    FLOOR,
    LEVEL_TILES,
    MAX_ENCODING,
    get_tile_name,
    list_tiles,
)
from gym_atlas.tasks.propositions import NAMES


class Square(Box):
    def toggle(self, env, position):
        return False


class UnseenWall(Wall):
    """The wall that MiniGrid shows outside the grid, encoded as unseen, as in gym-atlas."""

    def encode(self):
        return OBJECT_TO_IDX["unseen"], 0, 0


def create_minigrid_object(tile):
    """Build MiniGrid's object from the tile's English name, and not from its encoding."""
    match get_tile_name(tile).split():
        case ["floor"]:
            return None
        case ["wall"]:
            return Wall()
        case [ground]:
            return {"goal": Goal(), "lava": Lava(), "moss": Floor("green")}[ground]
        case [state, colour, "door"]:
            return Door(colour, is_open=state == "open", is_locked=state == "locked")
        case [colour, kind]:
            return {"ball": Ball, "square": Square, "key": Key}[kind](colour)


class ReferenceEnv(MiniGridEnv):
    def __init__(self, level, view_size):
        self.level = level
        super().__init__(
            MissionSpace(lambda: ""),
            width=level.width,
            height=level.height,
            max_steps=10**6,
            see_through_walls=True,
            agent_view_size=view_size,
        )
        self.reset()
        self.carrying = create_minigrid_object(level.pocket)

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        for (y, x), tile in np.ndenumerate(self.level.grid):
            self.grid.set(x, y, create_minigrid_object(tile))
        self.agent_pos, self.agent_dir = self.level.position, self.level.direction


@pytest.fixture(autouse=True)
def patch_wall_as_unseen(monkeypatch):
    monkeypatch.setattr("minigrid.core.grid.Wall", UnseenWall)


def list_patterns(cell):
    """Return every pattern by which a proposition can refer to the object `cell`."""
    if cell is None or cell.type == "wall":
        return []
    states = [""]
    if cell.type == "door":
        states.append("_open" if cell.is_open else "_locked" if cell.is_locked else "_closed")
    kind = cell.type.replace("box", "square")
    return [kind + colour + state for colour in ("", f"_{cell.color}") for state in states]


def compute_labels(reference):
    view, size = reference.gen_obs_grid()[0], reference.agent_view_size
    cells = {(x, y): list_patterns(view.get(x, y)) for x in range(size) for y in range(size)}
    names = {f"carrying_{pattern}" for pattern in cells.pop((size // 2, size - 1))}
    names |= {f"front_{pattern}" for pattern in cells[size // 2, size - 2]}
    for (x, y), cell_patterns in cells.items():
        neighbour_patterns = cells.get((x + 1, y), []) + cells.get((x, y + 1), [])
        for first, second in itertools.product(cell_patterns, neighbour_patterns):
            names |= {f"next_{first}_{second}", f"next_{second}_{first}"}
    return names & set(NAMES)


@pytest.mark.parametrize("view_size", [3, 5, 7, 11])
@pytest.mark.parametrize(("width", "height"), [(4, 3), (3, 9), (8, 5), (19, 6), (6, 19), (23, 21)])
def test_views_labels_and_grids_match(width, height, view_size):
    rng = np.random.default_rng([width, height, view_size])
    directions = set()
    for _ in range(3):
        level = sample_level(rng, width, height)
        env, actual = start_episode(Problem(level, UNSOLVABLE_TASK), view_size=view_size)
        reference = ReferenceEnv(level, view_size)
        expected = reference.gen_obs()
        for action in rng.choice(6, 80, p=[0.15, 0.1, 0.3, 0.15, 0.1, 0.2]):
            np.testing.assert_array_equal(actual["image"], expected["image"], strict=True)
            assert actual["direction"] == expected["direction"]
            assert env.unwrapped.labels() == compute_labels(reference)
            directions.add(actual["direction"])
            actual, expected = env.step(action)[0], reference.step(action)[0]

        current_level = env.unwrapped.level
        assert actual in env.observation_space
        assert current_level.position == tuple(reference.agent_pos)
        np.testing.assert_array_equal(ENCODING[current_level.grid.T], reference.grid.encode())
        assert env.unwrapped.problem.level == level
    assert directions == {0, 1, 2, 3}


@pytest.mark.parametrize("view_size", [3, 5, 31])
@pytest.mark.parametrize("position", [(1, 1), (17, 1), (1, 17), (17, 17)])
def test_views_match_in_corners_of_largest_grid(position, view_size):
    level = sample_level(np.random.default_rng(0), 19, 19)
    grid = level.grid.copy()
    grid[position[::-1]] = FLOOR
    level = type(level)(grid, position)
    env, _ = start_episode(Problem(level, UNSOLVABLE_TASK), view_size=view_size)
    reference = ReferenceEnv(level, view_size)
    for _ in range(4):
        actual, expected = env.step(Actions.left)[0], reference.step(Actions.left)[0]
        np.testing.assert_array_equal(actual["image"], expected["image"])


def test_every_action_matches_for_every_front_and_carried_tile():
    level = sample_level(np.random.default_rng(0), 5, 3)
    env, _ = start_episode(Problem(level, UNSOLVABLE_TASK))
    tiles = list_tiles(LEVEL_TILES)
    carried_tiles = [
        tile for tile in tiles if tile == FLOOR or create_minigrid_object(tile).can_pickup()
    ]
    for front_tile, carried_tile in itertools.product(tiles, carried_tiles):
        grid = level.grid.copy()
        grid[1, 1:4] = FLOOR, front_tile, FLOOR
        facing_level = type(level)(grid, (1, 1), 0, carried_tile)
        for action in (Actions.forward, Actions.pickup, Actions.drop, Actions.toggle):
            env.reset(options={"problem": Problem(facing_level, UNSOLVABLE_TASK)})
            actual, expected = env.step(action)[0], ReferenceEnv(facing_level, 5).step(action)[0]
            assert (actual["image"] == expected["image"]).all(), (facing_level, action)


def test_encodings_and_action_indices_match():
    for tile in list_tiles(LEVEL_TILES):
        code = (
            (OBJECT_TO_IDX["empty"], 0, 0)
            if tile == FLOOR
            else create_minigrid_object(tile).encode()
        )
        assert tuple(ENCODING[tile]) == code
        assert DECODING[code] == tile
    tables = OBJECT_TO_IDX, COLOR_TO_IDX, STATE_TO_IDX
    assert tuple(max(table.values()) for table in tables) == MAX_ENCODING
    assert [Actions[name] for name in ACTION_NAMES] == list(range(6))
