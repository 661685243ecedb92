"""The engine's reward machines, compared with a Python reference, and reward shaping."""

import random

import gymnasium as gym
import numpy as np
import pytest
import yaml
from cases import (
    CORRIDOR,
    ENV_ID,
    FETCH,
    FETCH_PLAN,
    FORWARD,
    LEFT,
    PICK_UP,
    RIGHT,
    sample_level,
    start_episode,
)

from gym_atlas import Edge, Problem, RewardMachine
from gym_atlas.tasks.propositions import NAMES, decode_literal, encode_literal

COMMON_PROPOSITIONS = [
    *("front_ball", "front_key", "front_square", "front_door", "front_door_open"),
    *("carrying_ball", "carrying_key", "next_ball_key", "next_key_key", "next_square_door"),
]
REWARDS = [0.0, 0.0, 1.0, -0.5, 0.1]


def sample_formula(rng, min_literals=1):
    names = rng.sample(COMMON_PROPOSITIONS, rng.randint(min_literals, 2))
    return [rng.choice(["", "", "-"]) + name for name in names]


def sample_edges(rng):
    """Sample any graph: with cycles, self-loops, parallel edges, dead ends and unsorted edges."""
    states = range(rng.randint(2, 6))
    rewards = {(source, target): rng.choice(REWARDS) for source in states for target in states}
    pairs = rng.choices([pair for pair in rewards if pair[0] != 1], k=rng.randint(1, 16))
    return [(s, t, sample_formula(rng, min_literals=int(s != t)), rewards[s, t]) for s, t in pairs]


def sample_hierarchy(rng):
    """Sample three reward machines in the authors' format. Each may call the later ones."""
    names, machines = ["m0", "m1", "m2"], {}
    for depth, name in enumerate(names):
        sources = ["u0", "u1", "u2"][: rng.randint(1, 3)]
        machines[name] = {source: {} for source in sources}
        for targets in machines[name].values():
            for target in rng.sample([*sources, "uA"], 2):
                edges = [
                    {
                        "formula": sample_formula(rng, min_literals=0),
                        "call": rng.choice(["leaf", *names[depth + 1 :]]),
                    }
                    for _ in range(rng.randint(1, 2))
                ]
                targets[target] = {"edges": edges, "reward": rng.choice(REWARDS)}
    return machines


def evaluate_formula(formula, labels):
    return all((name.lstrip("-") in labels) != name.startswith("-") for name in formula)


class ReferenceMachine:
    def __init__(self, edges):
        self.edges, self.state = edges, 0

    def step(self, labels):
        outgoing = [edge for edge in self.edges if edge[0] == self.state]
        for _, target, formula, reward in outgoing:
            if formula and evaluate_formula(formula, labels):
                self.state = target
                return reward
        return next((reward for source, target, _, reward in outgoing if source == target), 0.0)


class ReferenceHierarchy:
    """A reference hierarchy with an explicit call stack of (machine, state to resume in)."""

    def __init__(self, machines):
        self.machines, self.stack, self.root_state = machines, [("m0", "u0")], "u0"

    def find_transition(self, machine, state, labels):
        for target, pair in sorted(self.machines[machine].get(state, {}).items()):
            for edge in pair["edges"]:
                if not evaluate_formula(edge["formula"], labels):
                    continue
                if edge["call"] == "leaf":
                    if edge["formula"]:
                        return [(machine, target)]
                elif inner := self.find_transition(edge["call"], "u0", labels):
                    return [(machine, target), *inner]
        return None

    def step(self, labels):
        targets = self.machines["m0"][self.root_state]
        if transition := self.find_transition(*self.stack[-1], labels):
            self.stack[-1:] = transition
        while len(self.stack) > 1 and self.stack[-1][1] == "uA":
            self.stack.pop()
        if len(self.stack) == 1:
            self.root_state = self.stack[0][1]
        return targets.get(self.root_state, {"reward": 0.0})["reward"]


def run_random_walk(task, seed, **keywords):
    """Yield (labels, state, reward) of a random walk, from the reset to its end."""
    rng = np.random.default_rng(seed)
    env, observation = start_episode(Problem(sample_level(rng, 7, 6), task), **keywords)
    yield env.unwrapped.labels(), observation["rm_state"], None
    for action in rng.integers(6, size=60):
        if observation["rm_state"] == 1:
            return
        observation, reward, terminated, _, info = env.step(action)
        assert terminated == info["is_success"] == (observation["rm_state"] == 1)
        yield env.unwrapped.labels(), observation["rm_state"], reward


def test_random_machines_match_python_reference():
    transition_count = 0
    for seed in range(300):
        edges = sample_edges(random.Random(seed))
        reference = ReferenceMachine(edges)
        used_states = sorted({0, 1}.union(*(edge[:2] for edge in edges if edge[2] or edge[3])))
        for labels, state, reward in run_random_walk(RewardMachine(edges), seed):
            previous_state, expected = reference.state, reference.step(labels)
            assert used_states[state] == reference.state, seed
            assert reward in (None, expected), seed
            transition_count += reference.state != previous_state
    assert transition_count > 500


@pytest.mark.filterwarnings("ignore:.*no edges lead from u0")
def test_random_hierarchies_match_a_call_stack():
    deep_step_count = accepted_count = 0
    for seed in range(200):
        machines = sample_hierarchy(random.Random(seed))
        text = yaml.safe_dump({"root": "m0", "transitions": machines}, sort_keys=False)
        reference = ReferenceHierarchy(machines)
        for labels, state, reward in run_random_walk(RewardMachine.from_yaml(text), seed):
            expected = reference.step(labels)
            assert reward in (None, expected), seed
            assert (state == 1) == (reference.root_state == "uA"), seed
            deep_step_count += len(reference.stack) == 3
            accepted_count += state == 1
    assert deep_step_count > 200 and accepted_count > 20


@pytest.mark.filterwarnings("ignore:.*no edges lead from u0")
def test_random_machines_round_trip_through_yaml_and_repr():
    for seed in range(200):
        task = RewardMachine(sample_edges(random.Random(seed)))
        reloaded = RewardMachine.from_yaml(task.to_yaml())
        assert reloaded == task == eval(repr(task)), seed
        assert hash(reloaded) == hash(task)


def test_proposition_names_match_authors_list(atlas_data):
    assert list(NAMES[:889]) == (atlas_data / "propositions.txt").read_text().split()


def test_literal_encoding_and_decoding():
    assert [encode_literal(name) for name in NAMES] == list(range(1, 891))
    assert decode_literal(encode_literal("-next_door_red_open_key")) == "-next_key_door_red_open"
    assert encode_literal(" Front_Box_Gray ") == encode_literal("front_square_grey")
    for name in ("next_door_door", "carrying_door", "--front_ball", "front", ""):
        with pytest.raises(ValueError, match=f"unknown proposition '{name}'"):
            encode_literal(name)


def test_observation_contains_reward_machine():
    task = RewardMachine([(2, 1, ["front_ball_red", "-front_ball_green"], 0.5), (0, 2, NAMES[60])])
    _, observation = start_episode(Problem(CORRIDOR, task), max_edges=3, max_literals=2)
    assert observation["rm_edges"].tolist() == [[0, 2], [2, 1], [-1, -1]]
    assert observation["rm_literals"].tolist() == [[61, 0], [1, -2], [0, 0]]
    assert observation["rm_rewards"].tolist() == [0, 0.5, 0]


@pytest.mark.parametrize("reward", ["final", "edge", "potential"])
def test_problem_accepting_at_reset_terminates_on_first_step_without_reward(reward):
    env, observation = start_episode(
        Problem(CORRIDOR, RewardMachine.chain("-front_ball")), reward=reward
    )
    assert observation["rm_state"] == 1
    assert env.step(LEFT)[1:] == (0.0, True, False, {"is_success": True})


@pytest.mark.parametrize("end_on_dead_state", [False, True])
def test_dead_state_terminates_only_with_end_on_dead_state(end_on_dead_state):
    task = RewardMachine([(0, 2, "front_key", -1), (0, 1, "front_ball", 1)])
    env, _ = start_episode(Problem(CORRIDOR, task), end_on_dead_state=end_on_dead_state)
    assert env.step(FORWARD)[1:] == (-1.0, end_on_dead_state, False, {"is_success": False})


@pytest.mark.parametrize(
    ("keywords", "rewards", "observed_rewards"),
    [
        ({}, [0, 0, 0, 0, 1], [0, 0, 1]),
        ({"reward": "edge"}, [0, 0.25, 0, 0.25, 1.25], [0.25, 0.25, 1.25]),
        ({"reward": "edge", "edge_bonus": 2}, [0, 2, 0, 2, 3], [2, 2, 3]),
        (
            {"reward": "potential", "shaping_discount": 1},
            [0, 0.81 - 0.729, 0, 0.9 - 0.81, 1 - 0.9],
            [0.81 - 0.729, 0.9 - 0.81, 1 - 0.9],
        ),
    ],
)
def test_reward_modes_give_expected_rewards_along_plan(keywords, rewards, observed_rewards):
    env, observation = start_episode(FETCH, **keywords)
    assert [env.step(action)[1] for action in FETCH_PLAN] == pytest.approx(rewards)
    assert observation["rm_rewards"][:3] == pytest.approx(observed_rewards)
    assert env.unwrapped.problem == FETCH


def test_potential_shaping_adds_a_constant_to_every_finished_episode():
    discount, finished_count = 0.8, 0
    for seed in range(150):
        task = RewardMachine(sample_edges(random.Random(seed)))
        unshaped = list(run_random_walk(task, seed))
        shaped = list(run_random_walk(task, seed, reward="potential", shaping_discount=discount))
        if len(unshaped) > 1 and unshaped[-1][1] == 1:
            shaping_terms = [
                shaped_step[2] - unshaped_step[2]
                for shaped_step, unshaped_step in zip(shaped[1:], unshaped[1:], strict=True)
            ]
            frontier, distance = {unshaped[0][1]}, 0
            while 1 not in frontier:
                frontier = {edge.target for edge in task.edges if edge.source in frontier}
                distance += 1
            assert np.polyval(shaping_terms[::-1], discount) == pytest.approx(-(0.9**distance))
            finished_count += 1
    assert finished_count > 20


def test_edge_bonus_sums_to_zero_over_a_cycle():
    task = RewardMachine([(0, 2, "front_key"), (2, 0, "-front_key"), (2, 1, "carrying_key")])
    env, _ = start_episode(Problem(CORRIDOR, task), reward="edge")
    rewards = [env.step(action)[1] for action in (FORWARD, LEFT, RIGHT, LEFT, RIGHT, PICK_UP)]
    assert rewards[:5] == [0.25, -0.25, 0.25, -0.25, 0.25]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(1, 0, "front_ball")], "no edge may leave it"),
        ([(0, 1, [])], "would never fire"),
        ([(0, -1, "front_ball")], "got -1"),
        ([(0, 1, "front_bal")], "did you mean 'front_ball'"),
        ([(0, 1, [3])], "got 3"),
        ([(0, 1, "front_ball", float("nan"))], "got nan"),
        ([(0, 1, "front_ball", 10**400)], "got 1000"),
        ([(0, 1, "front_ball", 1), (0, 1, "front_key", 2)], "both 1.0 and 2.0"),
        ([(0, 1)], r"got \(0, 1\)"),
        ([(0, 1, NAMES[:65])], "65 literals"),
        ([(0, state, "front_ball") for state in range(1025)], "1024 states"),
        ([Edge(0, 1, ("front_ball",))] * 4097, "4096 edges"),
        (None, "got None"),
        ("front_ball then front_key", "got 'front_ball then front_key'"),
    ],
)
def test_invalid_edges_raise(edges, message):
    with pytest.raises(ValueError, match=message):
        RewardMachine(edges)


@pytest.mark.parametrize("view_size", [3, 5])
def test_next_edge_fires_as_soon_as_pair_is_visible(view_size):
    """The engine skips checking for a pair that the grid lacks, until the agent creates one."""
    keywords = {"sampler": "level", "rooms": 1, "objects": 6, "task_length": 1}  # mostly pairs
    envs = gym.make_vec(ENV_ID, 512, view_size=view_size, **keywords)
    observations, _ = envs.reset(seed=0)
    envs.action_space.seed(0)
    rows, columns = np.arange(512), observations["rm_literals"][:, 0, 0] - 1
    is_running = np.ones(512, np.bool_)
    for _ in range(100):
        terminated = envs.step(envs.action_space.sample())[2]
        is_true = envs.engine.evaluate_propositions(rows)[rows, columns]
        assert (terminated == is_true)[is_running].all()
        is_running &= ~terminated
    assert (~is_running).sum() > 50
