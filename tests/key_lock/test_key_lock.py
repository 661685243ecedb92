"""KeyLock's rules, its environment and its Sarsa agents."""

import copy
import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gym_atlas.baselines.sarsa.agent import AGENTS, Sarsa
from gym_atlas.baselines.sarsa.tile_coding import hash_separate_tiles, hash_shared_tiles
from gym_atlas.key_lock import TARGET, KeyLockEnv, Layout, Subgoal, tables
from gym_atlas.key_lock.tables import build_transition_table
from gym_atlas.wrappers.spaces import KeyLockSpace

ENV_ID = "Atlas-KeyLock-v0"
NORTH, EAST, SOUTH, WEST, PICK_UP, UNLOCK, ROPE_NORTH, ROPE_EAST = range(8)
WITH_SUBGOAL = Layout(("A..", "K.L"), (Subgoal(0, 1, True, 77.5),))


def run_actions(layout, actions, **keywords):
    """Return the rewards, and the last step's terminated and success flags."""
    env = gym.make(
        ENV_ID, layout=Layout.parse(layout) if type(layout) is str else layout, **keywords
    )
    env.reset()
    steps = [env.step(action) for action in actions]
    assert not any(step[2] for step in steps[:-1])
    return [step[1] for step in steps], steps[-1][2], steps[-1][4]["is_success"]


@pytest.mark.parametrize("rope", [False, True])
def test_gymnasium_env_checker_passes(rope, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gym.make(ENV_ID, rope=rope).unwrapped, skip_render_check=rope)


def test_optimal_return_matches_exhaustive_search():
    env = KeyLockEnv(render_mode="ansi")
    env.reset()
    frontier, visited, successes = [(env, 0.0, 0)], {env.render()}, []
    for env, total, steps in frontier:  # breadth first, and every step but two costs the same
        for action in range(6):
            successor = copy.copy(env)
            successor._episode = env._episode._replace(state=env._episode.state.copy())
            _, reward, terminated, _, info = successor.step(action)
            if info["is_success"]:
                successes.append((total + reward, steps + 1))
            elif not terminated and (grid := successor.render()) not in visited:
                visited.add(grid)
                frontier.append((successor, total + reward, steps + 1))
    assert max(successes) == (1260, 26)
    assert len(visited) == len(build_transition_table(TARGET, False).states)


@pytest.mark.parametrize(
    ("layout", "actions", "expected"),
    [
        ("K A L", [UNLOCK, PICK_UP, PICK_UP, UNLOCK], ([-10, 500, -10, 1000], True, True)),
        ("A L", [UNLOCK], ([1000], True, True)),
        ("A . K", [PICK_UP, EAST, PICK_UP], ([-10, -10, 500], True, True)),
        ("A O K", [EAST], ([-200], True, False)),
        ("A B K", [EAST, NORTH, WEST, PICK_UP], ([-10] * 4, False, False)),
        ("A K L", [EAST, PICK_UP, UNLOCK, EAST, UNLOCK], ([-10, 500, -10, -10, 1000], True, True)),
        (
            "L K .\nK A L\n. L .",
            [PICK_UP, UNLOCK, PICK_UP, UNLOCK, UNLOCK, NORTH, UNLOCK],
            ([500, -10, 500, 1000, 1000, -10, 1000], True, True),
        ),
        (WITH_SUBGOAL, [EAST, WEST, PICK_UP, EAST], ([-10, -10, 500, 77.5], True, True)),
    ],
)
def test_rewards_and_termination(layout, actions, expected):
    assert run_actions(layout, actions) == expected


def test_the_rope_bridges_one_pit_at_a_time():
    crossing = [ROPE_EAST, EAST, ROPE_EAST, EAST]
    assert run_actions("A O O K", [*crossing, PICK_UP], rope=True) == (
        [-10] * 4 + [500],
        True,
        True,
    )
    assert run_actions("A O O K", [*crossing, WEST], rope=True)[0][-1] == -200
    assert run_actions("A O O K", [ROPE_NORTH, EAST], rope=True)[0] == [-10, -200]


def test_the_sensors_measure_from_each_side():
    env = gym.make(ENV_ID, layout=Layout.parse("B . K\n. A O\n. . B"))
    north, east, south, west = env.reset()[0][:16].reshape(4, 4).tolist()
    assert (north, east) == ([1, -1, 1, 0], [1, -1, 1, 1])
    assert south == west == pytest.approx([math.hypot(1, 2), -1, 1, 0])
    assert env.reset()[0][16] == 0
    assert env.reset(options={"problem": Layout.parse("A L")})[0][16] == 1
    assert env.reset()[0][16] == 0


def test_the_table_agrees_with_the_environment():
    env, table, rng = (
        KeyLockEnv(rope=True),
        build_transition_table(TARGET, True),
        np.random.default_rng(0),
    )
    (observation, _), state, endings = env.reset(), 0, 0
    for action in rng.integers(10, size=3000):
        assert np.array_equal(observation, table.sensors[state])
        observation, reward, terminated, *_ = env.step(action)
        assert (reward, terminated) == (
            table.rewards[state, action],
            table.outcomes[state, action] > 0,
        )
        state, endings = table.next_states[state, action], endings + terminated
        if terminated:
            observation, _ = env.reset()
    assert endings


def test_rendering_and_copying_follow_the_episode():
    text, frames = (
        gym.make(ENV_ID, layout=WITH_SUBGOAL, render_mode=m) for m in ("ansi", "rgb_array")
    )
    text.reset(), frames.reset()
    before = frames.render()
    assert text.render() == str(WITH_SUBGOAL)
    for action in (PICK_UP, SOUTH):
        text.step(action), frames.step(action)
    assert text.render() == pickle.loads(pickle.dumps(text)).render() == ". . .\nA . L"
    assert before.shape == (480, 480, 3) and (before != frames.render()).any()


def test_space_packs_layouts_losslessly():
    space, layouts = KeyLockSpace(), [TARGET, WITH_SUBGOAL]
    assert space.unpack(space.checked(space.pack(layouts))) == layouts
    with pytest.raises(ValueError, match="max_size=11"):
        space.pack([Layout(("A.........K",))])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Layout.parse("A K\n."), "rectangle"),
        (lambda: Layout.parse(""), "rectangle"),
        (lambda: Layout("AK"), "Layout.parse"),
        (lambda: Layout.parse("A K ?"), "unknown letter"),
        (lambda: Layout.parse("A K A"), "agents"),
        (lambda: Layout.parse("A ."), "keys and locks"),
        (lambda: Layout(("AK",), [(0, 2, False, 1)]), "column"),
        (lambda: Layout(("A.K",), [(0, 1, False, 1), (0, 1, False, 2)]), "same state"),
        (lambda: KeyLockEnv("A K"), "expected a Layout"),
        (lambda: KeyLockEnv().step(6), "from 0 to 5"),
        (lambda: KeyLockEnv().step(1.0), "from 0 to 5"),
        (lambda: KeyLockEnv().reset(options={"layout": TARGET}), "unknown option"),
        (lambda: Sarsa("ropes"), "agent must be"),
        (lambda: Sarsa(exploration=2), "exploration"),
        (lambda: Sarsa().train("A K", 10), "expected a Layout"),
        (lambda: Sarsa().compute_action_values(np.zeros(17)), "shape"),
    ],
)
def test_invalid_input_raises(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_only_the_action_dependent_agent_shares_weights_between_directions():
    facing_east, facing_south = (
        build_transition_table(Layout.parse(text), False).sensors[:1]
        for text in ("A . K", "A\n.\nK")
    )
    assert (
        hash_shared_tiles(facing_east)[0, EAST] == hash_shared_tiles(facing_south)[0, SOUTH]
    ).all()
    east, south = (
        hash_separate_tiles(sensors, False)[0] for sensors in (facing_east, facing_south)
    )
    assert not np.isin(east[EAST], south[SOUTH]).any()


def test_one_episode_updates_values_by_the_sarsa_lambda_formula():
    corridor, decay, checked_count = Layout.parse("A . K"), 0.99 * 0.9, 0
    for seed in range(200):
        learner = Sarsa(seed=seed)
        samples = learner.train(corridor, 2)
        values = learner.compute_action_values(samples.observations)
        if values.max() > 0:  # it happened to go east and pick up
            assert values[0, EAST] == pytest.approx(0.1 * (-10 + decay * 500))
            assert values[1, PICK_UP] == pytest.approx(0.1 * 500)
            checked_count += 1
    assert checked_count


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_learns_the_target_and_scores_as_the_environment_does(agent):
    learner = Sarsa(agent, seed=1)
    for _ in range(100):
        learner.train(TARGET, 1000)
        if (evaluation := learner.evaluate(TARGET)).is_solved:
            break
    env, total = gym.make(ENV_ID, rope=agent == "rope"), 0
    observation, _ = env.reset()
    for _ in range(evaluation.steps):
        action = learner.compute_action_values(observation[None]).argmax()
        observation, reward, _, _, info = env.step(action)
        total += reward
    assert info["is_success"] and total == evaluation.score > 700


def test_copy_is_independent_and_training_can_be_split_at_any_step():
    learner, sensors = Sarsa(seed=3), build_transition_table(TARGET, False).sensors
    learner.train(TARGET, 333)
    learner_copy, before = learner.copy(), learner.compute_action_values(sensors)
    learner_copy.copy().train(WITH_SUBGOAL, 100)
    learner_copy.train(TARGET, 1000)
    assert np.array_equal(learner.compute_action_values(sensors), before)
    learner.train(TARGET, 1), learner.train(TARGET, 999)
    assert np.array_equal(
        learner.compute_action_values(sensors), learner_copy.compute_action_values(sensors)
    )


def test_layout_with_too_many_states_raises_before_exhausting_memory(monkeypatch):
    monkeypatch.setattr(tables, "MAX_STATES", 100)
    layout = Layout(("A.K.L", ".....", "OOOOO", ".....", "....."))
    assert Sarsa("basic").train(layout, 1).steps == 1
    with pytest.raises(ValueError, match="more than 100 states"):
        Sarsa("rope").train(layout, 1)


@pytest.mark.parametrize(
    "make", [lambda: Layout(5), lambda: Layout(("AK",), 5), lambda: KeyLockSpace(TARGET)]
)
def test_single_value_instead_of_a_list_raises(make):
    with pytest.raises(ValueError, match="must be a list, got"):
        make()
