"""The agent's grid map, against the true level, SciPy's shortest paths and small examples."""

import gymnasium as gym
import numpy as np
import pytest
from cases import ENV_ID, LEFT, PICK_UP, sample_level
from scipy.sparse.csgraph import dijkstra

from gym_atlas import Edge, Level, Problem, RewardMachine
from gym_atlas.baselines.memory.grid_map import routes
from gym_atlas.baselines.memory.grid_map.route_features import (
    NUM_ROUTE_FEATURES,
    ROUTE_TARGETS,
    GridMap,
)
from gym_atlas.baselines.memory.visit_memory import VisitMemory
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.levels.tiles import LOCKED_DOORS, MOVABLES, UNSEEN, WALL

FIRST_ROUTE_FEATURE = 2 * 5 * 5
TURN_NAMES = ("ahead", "right", "left", "behind")
LOOK_AROUND = [LEFT] * 4


class MappedEpisode:
    """An environment with a `VisitMemory` and a `GridMap` that track it."""

    def __init__(self, problem):
        self.envs = gym.make_vec(ENV_ID, 1, problems=[problem])
        self.visit_memory, self.grid_map = VisitMemory(1, 5, NUM_ROUTE_FEATURES), GridMap(1)
        self._set_view(self.envs.reset()[0], is_first=True)

    def apply_actions(self, actions):
        for action in actions:
            self.visit_memory.record_actions(np.array([action]))
            self._set_view(self.envs.step([action])[0], is_first=False)
        return self

    def get_route(self, name):
        """Return the first turn, the length and whether it is blocked, or None."""
        *turns, nearness, is_blocked = self.auxiliary_features[6 * ROUTE_TARGETS.index(name) :][:6]
        if not any(turns):
            return None
        return TURN_NAMES[np.argmax(turns)], round(4 / nearness) - 3, bool(is_blocked)

    def _set_view(self, observations, is_first):
        marked_tiles, features = self.visit_memory.record_observation(
            observations, np.array([is_first])
        )
        self.grid_map.add_route_features(
            observations, self.visit_memory.view, marked_tiles, features
        )
        self.observations, self.auxiliary_features = observations, features[0, FIRST_ROUTE_FEATURE:]


def run_episode(level, task, actions=LOOK_AROUND):
    task = RewardMachine.parse(task) if isinstance(task, str) else task
    return MappedEpisode(Problem(Level.parse(level), task)).apply_actions(actions)


def get_map_grid(episode, level):
    """Return the grid map in the coordinates of `level.grid`."""
    (x, y), (rows, columns) = level.position, np.indices(level.grid.shape)
    return episode.grid_map.cells[0, (columns - x + 32 * (rows - y)) % 1024] % routes.RECENT_FLAG


def compute_unblocked_distances(grid, start):
    """Return the steps to each cell over floor and unlocked doors."""
    blocking_tiles = MOVABLES | LOCKED_DOORS | 1 << WALL | 1 << UNSEEN
    y, x = np.indices(grid.shape).reshape(2, -1)
    is_adjacent = abs(y[:, None] - y) + abs(x[:, None] - x) == 1
    is_passable = blocking_tiles >> grid.ravel().astype(np.int64) & 1 == 0
    source = start[1] * grid.shape[1] + start[0]
    return dijkstra(is_adjacent & is_passable[:, None], indices=source).reshape(grid.shape)


@pytest.mark.parametrize("seed", range(6))
def test_map_matches_level_and_routes_are_shortest(seed):
    rng = np.random.default_rng(seed)
    level = sample_level(rng, 11, 9)
    episode, comparison_count = (
        MappedEpisode(Problem(level, RewardMachine.chain("-front_door", *["front_ball"] * 500))),
        0,
    )
    for actions in rng.choice(6, (30, 10), p=[0.15, 0.15, 0.4, 0.1, 0.1, 0.1]):
        episode.apply_actions(actions)
        engine = episode.envs.engine
        snapshot = engine.snapshot_problems(engine.env_indices)
        grid, position = (
            get_map_grid(episode, level),
            (int(snapshot.headers["x"][0]), int(snapshot.headers["y"][0])),
        )
        is_known = grid != UNSEEN
        is_known[level.position[::-1]] = False  # the start may be an unobserved doorway
        assert (grid == snapshot.grids[0, :9, :11])[is_known].all()

        distances = compute_unblocked_distances(grid, position)
        nearest = distances[grid == UNSEEN].min(initial=np.inf)
        route = episode.get_route("unseen")
        if nearest == np.inf:
            assert route is None or route[2]
            continue
        assert route[1:] == (nearest, False)
        heading = (snapshot.headers["direction"][0] + routes.TURNS[TURN_NAMES.index(route[0])]) % 4
        x, y = np.add(position, [(1, 0), (0, 1), (-1, 0), (0, -1)][heading])
        assert compute_unblocked_distances(grid, (x, y))[grid == UNSEEN].min() == nearest - 1
        comparison_count += 1
    assert comparison_count


def test_unblocked_detour_is_preferred_to_moving_an_object():
    level = """
        ## ## ## ## ##
        ## >. sb or ##
        ## .. {} .. ##
        ## ## ## ## ##"""
    assert run_episode(level.format(".."), "front_ball").get_route("to reach") == (
        "right",
        4,
        False,
    )
    assert run_episode(level.format("##"), "front_ball").get_route("to reach") == ("ahead", 2, True)


def test_nearer_object_of_a_pair_is_fetched():
    level = """
        ## ## ## ## ## ## ##
        ## or .. .. >. sb ##
        ## ## ## ## ## ## ##"""
    episode = run_episode(level, "next_ball_square")
    assert (episode.get_route("to fetch"), episode.get_route("to reach")) == (
        ("ahead", 1, False),
        ("behind", 3, False),
    )
    episode.apply_actions([PICK_UP])
    assert (episode.get_route("to fetch"), episode.get_route("to reach")) == (
        None,
        ("behind", 3, False),
    )


TWO_LOCKS = """
    ## ## ## ## ## ## ##
    ## ## kr ## ## ## ##
    ## ## >. .. xr .. ##
    ## ## kb .. {} og ##
    ## ## ## ## ## ## ##"""


@pytest.mark.parametrize(
    ("other_door", "later_literal", "key"),
    [
        ("xb", "front_door_red_locked", "right"),
        ("xb", "next_ball_door_blue_locked", "left"),
        ("xb", "front_door_locked", "right"),  # either door works, and this key is no further
        ("xr", "front_door_red_locked", "left"),  # the other red door is a substitute
        ("-b", "front_door_locked", None),
        ("##", "front_door_locked", "left"),  # there is nothing else to try
    ],
)
def test_lock_needed_later_is_reserved(other_door, later_literal, key):
    route = run_episode(TWO_LOCKS.format(other_door), f"front_ball then {later_literal}").get_route(
        "key"
    )
    assert (route and route[0]) == key


def test_lock_is_not_reserved_for_a_losing_edge():
    task = "front_key_blue then avoid front_door_red_locked until front_ball"
    assert run_episode(TWO_LOCKS.format("-b"), task, []).get_route("key")[0] == "left"


@pytest.mark.parametrize(("far_end", "is_explored"), [("##", True), ("..", False)])
def test_branch_is_chosen_by_later_objects_or_after_full_exploration(far_end, is_explored):
    level = f"""
        ## ## ## ## ## ## ## ## ##
        ## ## or ## ## ## ## ## ##
        ## {{}} .. ## ## ## ## ## ##
        ## ## >. {far_end} .. .. .. .. ##
        ## ## .. ## ## ## ## ## ##
        ## ## .. ## ## ## ## ## ##
        ## ## ob ## ## ## ## ## ##
        ## ## ## ## ## ## ## ## ##"""

    def create_branching_task(after_red, after_blue):
        edge_specs = [(0, 2, "front_ball_red"), (0, 3, "front_ball_blue")]
        edge_specs += [(2, 1, after_red), (3, 1, after_blue)]
        return RewardMachine([Edge(*edge_spec[:2], edge_spec[2:], 0) for edge_spec in edge_specs])

    task = create_branching_task("next_key_square", "front_square")
    assert run_episode(level.format("sg"), task).get_route("to reach")[0] == "right"
    unsolvable_episode = run_episode(
        level.format("##"), create_branching_task("front_key", "carrying_key")
    )
    assert (unsolvable_episode.get_route("to reach") is not None) == is_explored


@pytest.mark.parametrize(
    ("key", "value"), [("rm_edges", 1024), ("rm_literals", -891), ("rm_state", -1)]
)
def test_out_of_range_reward_machine_raises(key, value):
    episode = run_episode(TWO_LOCKS.format("xb"), "front_ball")
    observations = episode.observations | {key: np.full_like(episode.observations[key], value)}
    with pytest.raises(ValueError, match=key):
        episode._set_view(observations, is_first=False)


def test_visit_memory_without_extra_features_raises():
    episode = run_episode(TWO_LOCKS.format("xb"), "front_ball")
    episode.visit_memory = VisitMemory(1, 5)
    with pytest.raises(ValueError, match="extra features"):
        episode._set_view(episode.observations, is_first=True)


@pytest.mark.parametrize("setting", [{"network": "paper"}, {"lookahead": False}])
def test_chart_requires_reference_network_with_lookahead(setting):
    with pytest.raises(ValueError, match="chart"):
        AgentConfig(chart=True, **setting)
