"""The agent's maps on large levels, and the functions that run a policy."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch

from gym_atlas import Level, Problem, RewardMachine, cave, save_problems
from gym_atlas.baselines.actor import Actor
from gym_atlas.baselines.checkpoints import to_arrays, to_tensors
from gym_atlas.baselines.cli import entry_point
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.memory.grid_map.route_features import ROUTE_TARGETS
from gym_atlas.baselines.memory.visit_memory import VisitMemory
from gym_atlas.baselines.networks import make_agent
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.watching import record
from gym_atlas.engine.physics import DROP, FORWARD, TURN_LEFT, TURN_RIGHT

ENV_ID = "Atlas-MultiRoom-v0"
CELL_AHEAD = 2 * 5 + 3  # in the flattened view
BALL_NEARNESS = 2 * 25 + 6 * ROUTE_TARGETS.index("to fetch") + 4


def create_corridor(length):
    wall = "# " * (length + 4)
    level = Level.parse(f"{wall}\n# > {'. ' * length}or #\n{wall}")
    return Problem(level, RewardMachine.chain("front_ball"))


def check_long_walk(direction, length, device):
    """Walk away from a ball and back: ages of visits and route lengths have closed forms."""
    grid = create_corridor(length).level.grid
    position = np.zeros(grid.shape, bool)
    position[1, length + 1] = True  # next to the ball, facing away
    grid, position = (np.rot90(array, 2 - direction) for array in (grid, position))
    ((y, x),) = np.argwhere(position).tolist()
    problem = Problem(Level(grid.copy(), (x, y), direction), RewardMachine.chain("carrying_ball"))
    envs = gym.make_vec(ENV_ID, 1, problems=[problem], device=device)
    agent = make_agent(AgentConfig(4, 4, 2, chart=True))
    actor, (observations, _) = Actor(agent, 1, gpu=envs.gpu), envs.reset(seed=0)
    actions = [TURN_LEFT] * 4 + [FORWARD] * length + [TURN_RIGHT] * 2 + [FORWARD] * (length - 1)
    for step, action in enumerate(actions):
        if step == length:  # an expanded map survives a checkpoint
            state = to_tensors(to_arrays(actor.state()))
            actor = Actor(agent, 1, gpu=envs.gpu)
            actor.restore(state)
            actor.encode_tasks(observations, actor.to_env_array(torch.arange(1)))
        forced_actions, record_actions = (
            actor.to_env_array(torch.tensor([action])),
            type(actor.visit_memory).record_actions,
        )
        actor.visit_memory.record_actions = (
            lambda _, memory=actor.visit_memory, record=record_actions, actions=forced_actions: (
                record(memory, actions)
            )
        )
        output = actor.select_actions(observations, actor.to_env_array(torch.tensor([step == 0])))
        features = output.inputs.auxiliary_features[0, 0]
        if 4 <= step < 4 + length:
            assert features[CELL_AHEAD] == 0
            assert round(4 / features[BALL_NEARNESS].item()) - 3 == step - 3
        elif step >= 6 + length:
            age = 2 * (step - 6 - length) + 3
            assert features[CELL_AHEAD].item() == pytest.approx((1 - age / 300) ** 2, abs=1e-6)
        observations, *_ = envs.step(forced_actions)


@pytest.mark.parametrize("direction", range(4))
def test_maps_do_not_wrap_on_the_largest_level(direction, float32):
    check_long_walk(direction, 124, "cpu")


@pytest.fixture(scope="module")
def cuda_backend():
    """Import `numba.cuda` before the `size` fixture enables its simulator."""
    pytest.importorskip("gpu_cases")


def test_gpu_maps_do_not_wrap(cuda_backend, size, float32):
    check_long_walk(0, 40, "cuda")


def test_visit_memory_clock_does_not_overflow():
    envs, memories = (
        gym.make_vec(ENV_ID, 1, problems=[create_corridor(4)]),
        [VisitMemory(1, 5), VisitMemory(1, 5)],
    )
    observations, _ = envs.reset(seed=0)
    for step, action in enumerate([FORWARD] * 3 + [TURN_LEFT] * 2 + [FORWARD] * 3):
        expected, actual = (
            memory.record_observation(observations, np.array([not step]))[1] for memory in memories
        )
        np.testing.assert_array_equal(actual, expected)
        if step == 2:
            visit_state = memories[1].visit_state
            for timestamps in (visit_state.clock, visit_state.visited_at, visit_state.entered_at):
                timestamps += 2**31 - 4
        for memory in memories:
            memory.record_actions(np.array([action]))
        observations, *_ = envs.step([action])


@pytest.mark.parametrize(("keywords", "frame_count"), [({}, 6), ({"max_attempts": 3}, 3)])
def test_record_retries_only_on_request(keywords, frame_count):
    starts = []

    def fail_first_episode(observations, is_first):
        starts.extend(np.flatnonzero(is_first))
        return np.array([DROP if len(starts) == 1 else FORWARD]), np.zeros(1)

    frames = record(fail_first_episode, create_corridor(2), max_episode_steps=5, **keywords)
    assert len(frames) == frame_count


def test_record_uses_cave_step_limit():
    problem = Problem(Level.parse("## ## ## ##\n## >. $$ ##\n## ## ## ##"), cave.TASK)
    assert len(record(lambda *_: np.array([DROP]), problem)) == 1 + 250


def test_solve_uses_cave_step_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("gym_atlas.cave.problems.STEP_LIMIT", 2)
    level = Level.parse("## ## ## ## ## ##\n## >. .. .. $$ ##\n## ## ## ## ## ##")
    save_problems({"cave": Problem(level, cave.TASK)}, tmp_path / "cave.npz")
    entry_point.main(["solve", "--problems", str(tmp_path / "cave.npz"), "--json"])
    assert json.loads(capsys.readouterr().out)["cave"]["status"] == "unsolvable"


@pytest.mark.parametrize("keywords", [{"solvable_only": True}, {"rooms": 1}])
def test_evaluate_rejects_keywords_that_choose_problems(keywords):
    with pytest.raises(ValueError, match="has no effect"):
        evaluate(None, [create_corridor(1)], **keywords)
