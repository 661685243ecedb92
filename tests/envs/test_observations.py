"""Feature observations and the helpers for agents, against the names of the propositions."""

import gymnasium as gym
import numpy as np
import pytest
from cases import (
    CORRIDOR,
    ENV_ID,
    FETCH,
    FETCH_PLAN,
    are_identical,
    run_random_steps,
    start_episode,
)
from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT

from gym_atlas import Level, Problem, RewardMachine
from gym_atlas.envs.features import CELL_FEATURES, TASK_FEATURES
from gym_atlas.observations import LITERAL_FEATURES, edge_index, features, literal_features
from gym_atlas.tasks.propositions import NAMES

KINDS = ("ball", "square", "key", "door")


def parse_proposition(name):
    """Split a proposition's name into its form and the words of each pattern."""
    form, *words = name.split("_")
    starts = [index for index, word in enumerate(words) if word in KINDS]
    return form, [set(words[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]


def get_cell_words(cell):
    kind = IDX_TO_OBJECT[cell[0]].replace("box", "square")
    state = [("open", "closed", "locked")[cell[2]]] if kind == "door" else []
    return {kind, IDX_TO_COLOR[cell[1]], *state}


def find_feature_cells(observation):
    """Map each feature that is set in any cell to the (x, y) positions of those cells."""
    cells = features(observation)[: 25 * len(CELL_FEATURES)].reshape(5, 5, -1)
    found = {
        name: {tuple(cell) for cell in np.argwhere(cells[..., channel]).tolist()}
        for channel, name in enumerate(CELL_FEATURES)
    }
    return {name: positions for name, positions in found.items() if positions}


@pytest.mark.parametrize(
    "keywords", [{}, {"view_size": 3}, {"view_size": 9, "task_kind": "dag", "reward": "potential"}]
)
def test_features_are_a_function_of_the_dict_observation(keywords):
    dict_envs, feature_envs = (
        gym.make_vec(ENV_ID, 16, observation=form, max_episode_steps=25, **keywords)
        for form in ("dict", "features")
    )
    assert are_identical(features(dict_envs.reset(seed=0)[0]), feature_envs.reset(seed=0)[0])
    observations, rows = (
        [result[0] for result in run_random_steps(envs, 60)] for envs in (dict_envs, feature_envs)
    )
    assert all(row in feature_envs.observation_space for row in rows)
    stacked = {
        key: np.stack([observation[key] for observation in observations]) for key in observations[0]
    }
    assert are_identical(features(stacked), np.stack(rows))
    assert are_identical(features({key: array[7, 3] for key, array in stacked.items()}), rows[7][3])


def test_features_of_sampled_chains_match_the_proposition_names():
    env, observed_features = gym.make(ENV_ID, rooms=2, objects=20, task_length=3), set()
    for seed in range(200):
        observation, _ = env.reset(seed=seed)
        edges = {edge.source: edge for edge in env.unwrapped.problem.task.edges}
        edge = edges[observation["rm_state"]]
        form, object_patterns = parse_proposition(edge.literals[0])
        channels = {"front": ["to face"], "carrying": ["to carry"]}.get(form, CELL_FEATURES[8:10])
        expected = {name: [words] for name, words in zip(channels, object_patterns, strict=True)}
        expected |= {
            "needed next": parse_proposition(edges[edge.target].literals[0])[1],
            "wall": [{"wall"}, {"unseen"}],
            "ball or square": [{"ball"}, {"square"}],
            "key": [{"key"}],
        } | {f"{state} door": [{state}] for state in ("open", "closed", "locked")}

        found = find_feature_cells(observation)
        for name in set(CELL_FEATURES) - {"door to toggle", "key and lock"}:
            cells = {
                cell
                for cell in np.ndindex(5, 5)
                for words in expected.get(name, [])
                if words <= get_cell_words(observation["image"][cell])
            }
            assert found.get(name, set()) == cells, (seed, name)
        observed_features |= found.keys()
    assert observed_features == set(CELL_FEATURES) - {"to avoid"}


def test_features_along_a_plan():
    env, observation = start_episode(FETCH)
    assert find_feature_cells(observation)["key and lock"] == {
        (2, 2)
    }  # the key, since its door is in view
    for action in FETCH_PLAN[:2]:
        observation = env.step(action)[0]
    found = find_feature_cells(observation)
    assert found["door to toggle"] == {(2, 2)} and "to face" not in found
    assert found["key and lock"] == {(2, 2), (2, 4)}
    summary = features(observation)[25 * len(CELL_FEATURES) :].tolist()
    assert summary[:4] == [1, 0, 0, 0]
    named = {name: value for name, value in zip(TASK_FEATURES, summary[4:], strict=True) if value}
    assert named == pytest.approx({"face": 1, "open door": 1, "nearness": 1 / 3})


@pytest.mark.parametrize("reward", ["final", "potential"])
@pytest.mark.parametrize(
    ("edges", "avoids_key"),
    [
        ([(0, 1, ["front_ball", "-carrying_key"])], True),
        ([(0, 2, "front_key"), (0, 1, "front_ball")], True),  # into a dead state
        ([(0, 2, "front_key"), (2, 0, "front_door"), (0, 1, "front_ball")], True),  # a cycle
        ([(0, 2, "front_key"), (2, 1, "front_door"), (0, 1, "front_ball")], False),  # a detour
        ([(0, 0, "front_key"), (0, 1, "front_ball")], False),
    ],
)
def test_avoid_feature_marks_negated_and_regressive_literals(edges, avoids_key, reward):
    _, observation = start_episode(Problem(CORRIDOR, RewardMachine(edges)), reward=reward)
    assert find_feature_cells(observation).get("to avoid") == ({(2, 2)} if avoids_key else None)


def test_features_ignore_padding_and_a_swap_of_colours():
    level = Level.parse(str(CORRIDOR).replace("r", "g"))
    red, green = (RewardMachine.chain(f"carrying_key_{colour}") for colour in ("red", "green"))
    one = start_episode(Problem(CORRIDOR, red), observation="features")[1]
    other = start_episode(
        Problem(level, green), observation="features", max_edges=40, max_literals=1
    )[1]
    assert are_identical(one, other)
    assert not are_identical(one, start_episode(Problem(level, red), observation="features")[1])


def test_literal_features_encode_every_proposition_name():
    proposition_ids = np.arange(1, 890)
    positive, negative, padding = literal_features(
        [proposition_ids, -proposition_ids, 0 * proposition_ids]
    )
    for name, row in zip(NAMES[:889], positive, strict=True):
        form, object_patterns = parse_proposition(name)
        positioned_patterns = zip(("first", "second"), object_patterns, strict=False)
        expected = {"sign", form} | {
            f"{position} {word}" for position, words in positioned_patterns for word in words
        }
        assert {LITERAL_FEATURES[column] for column in np.flatnonzero(row == 1)} == expected
    assert (negative[:, 0] == -1).all() and are_identical(negative[:, 1:], positive[:, 1:])
    assert not padding.any()


def test_edge_index_concatenates_the_reward_machines():
    envs = gym.make_vec(ENV_ID, 6, task_kind="dag")
    edges = envs.reset(seed=0)[0]["rm_edges"]
    expected = [
        [9 * env + edge.source, 9 * env + edge.target]
        for env, problem in enumerate(envs.problems)
        for edge in problem.task.edges
    ]
    for shape in [(6,), (2, 3)]:
        index, is_real = edge_index(edges.reshape(*shape, 12, 2), 9)
        assert index.T.tolist() == expected and is_real.sum() == len(expected)
    assert edge_index(edges[0], 9)[0].T.tolist() == [pair for pair in expected if pair[0] < 9]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda observation: features(observation["image"]), "got <class 'numpy.ndarray'>"),
        (lambda observation: features({"image": observation["image"]}), r"got \['image'\]"),
        (
            lambda observation: features(observation | {"image": observation["image"] + 11}),
            "image .* got 1",
        ),
        (
            lambda observation: features(observation | {"image": observation["image"][..., :2]}),
            r"\(5, 5, 2\)",
        ),
        (lambda observation: features(observation | {"rm_state": 0.5}), "rm_state .* got 0.5"),
        (
            lambda observation: features(observation | {"rm_edges": observation["rm_edges"][:3]}),
            "do not go together",
        ),
        (lambda observation: literal_features([891]), "got 891"),
        (lambda observation: literal_features("front_ball"), "whole numbers"),
        (lambda observation: edge_index(observation["rm_edges"], 3), "got 3"),
        (lambda observation: edge_index(observation["rm_edges"], 9.0), "got 9.0"),
        (lambda observation: edge_index([1, 2, 3], 9), r"got \(3,\)"),
    ],
)
def test_invalid_observations_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call(start_episode(FETCH)[1])
