"""The networks, their auxiliary features and PPO, against formulas and the true state."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from cases import FORWARD, PICK_UP, TOGGLE

from gym_atlas import Edge, Level, Problem, RewardMachine
from gym_atlas.baselines.actor import Actor
from gym_atlas.baselines.encoder.modules import Encoder
from gym_atlas.baselines.encoder.tiles import decode_image
from gym_atlas.baselines.memory.visit_memory import VisitMemory
from gym_atlas.baselines.networks import make_agent
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo.muon import Muon
from gym_atlas.baselines.ppo.rollouts import RolloutCollector
from gym_atlas.baselines.ppo.update import estimate_advantages, evaluate_rollout

ENV_ID = "Atlas-MultiRoom-v0"
ROOM = """
    ## ## ## ## ##
    ## >. .. o{} ##
    ## .. k{} .. ##
    ## ## ## ## ##"""


def encode_problem(encoder, problem, **keywords):
    observations, _ = gym.make_vec(ENV_ID, 1, problems=[problem], **keywords).reset()
    return encoder({key: torch.as_tensor(array) for key, array in observations.items()})


def create_diamond_problem(left=2, right=3, last="front_square", colours="rb"):
    ball = {"r": "red", "g": "green"}[colours[0]]
    edges = [
        Edge(0, left, (f"front_ball_{ball}", "-carrying_key"), 0),
        Edge(0, right, ("carrying_key",), 0),
        Edge(left, 1, (last,), 1),
        Edge(right, 1, ("front_door",), 1),
    ]
    return Problem(Level.parse(ROOM.format(*colours)), RewardMachine(edges))


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    return Encoder()


def test_encoder_ignores_padding_state_order_and_colour_names(encoder):
    features = encode_problem(encoder, create_diamond_problem())
    padded = encode_problem(
        encoder, create_diamond_problem(), max_states=20, max_edges=40, max_literals=6
    )
    for equivalent in (
        padded,
        encode_problem(encoder, create_diamond_problem(3, 2)),
        encode_problem(encoder, create_diamond_problem(colours="gy")),
    ):
        torch.testing.assert_close(equivalent, features)


def test_encoder_depends_on_later_edges_and_negation(encoder):
    last_literals = ("front_square", "front_key", "-front_key")
    first, second, third = (
        encode_problem(encoder, create_diamond_problem(last=last)) for last in last_literals
    )
    assert min((first - second).norm(), (second - third).norm()) > 1e-3


def test_encoder_runs_under_autocast(encoder):
    with torch.autocast("cpu", torch.bfloat16):
        features = encode_problem(encoder, create_diamond_problem())
    torch.testing.assert_close(
        features.float(), encode_problem(encoder, create_diamond_problem()), atol=0.05, rtol=0
    )


def test_batch_encoding_matches_single_encoding(encoder):
    observations, _ = gym.make_vec(ENV_ID, 6, task_kind="dag").reset(seed=0)
    batch = {
        key: torch.as_tensor(array)[[0, 1, 2, 3, 4, 5, 0]] for key, array in observations.items()
    }
    single_outputs = [
        encoder({key: array[[row]] for key, array in batch.items()}) for row in range(7)
    ]
    torch.testing.assert_close(encoder(batch), torch.cat(single_outputs))


def test_dead_reckoning_matches_true_position():
    envs, memory = (
        gym.make_vec(ENV_ID, 16, sampler="independent", task_length=5),
        VisitMemory(16, 5),
    )
    observations, _ = envs.reset(seed=0)
    is_first = np.ones(16, bool)
    engine = envs.engine
    start = engine.snapshot_problems(engine.env_indices).headers
    for actions in np.random.default_rng(0).choice(6, (300, 16), p=[0.1, 0.1, 0.5, 0.1, 0.1, 0.1]):
        _, features = memory.record_observation(observations, is_first)
        is_first[:] = False
        assert 0 <= features.min() <= features.max() <= 1
        memory.record_actions(actions)
        observations, *_ = envs.step(actions)
    end = engine.snapshot_problems(engine.env_indices).headers
    displacement = [end[axis].astype(int) - start[axis] for axis in "xy"]
    assert np.any(displacement)
    assert memory.visit_state.position.tolist() == (displacement[0] + 32 * displacement[1]).tolist()


def test_key_is_subgoal_until_carried_and_then_its_lock_is():
    level = Level.parse("""
        ## ## ## ## ##
        ## .. kb .. ##
        ## >. kr xr ##
        ## ## ## ## ##""")
    envs = gym.make_vec(ENV_ID, 1, problems=[Problem(level, RewardMachine.chain("front_ball"))])
    memory, (observations, _), subgoal_tiles = VisitMemory(1, 5), envs.reset(), []
    for action in (PICK_UP, FORWARD, TOGGLE, FORWARD):
        image = torch.tensor(observations["image"])
        marked_tiles, _ = memory.record_observation(observations, np.array([not subgoal_tiles]))
        subgoal_tiles.append(
            image.flatten(1, 2)[torch.tensor(marked_tiles) != decode_image(image)].tolist()
        )
        memory.record_actions(np.array([action]))
        observations, *_ = envs.step([action])
    red_key, red_lock = [5, 0, 0], [4, 0, 2]  # in MiniGrid's encoding
    assert subgoal_tiles == [[red_key], [red_lock], [red_lock], []]


def compute_initial_value(agent, problem, **keywords):
    observations, _ = gym.make_vec(ENV_ID, 1, problems=[problem], **keywords).reset()
    return Actor(agent, 1).select_actions(observations, np.array([True])).values.item()


def create_test_agent(**settings):
    """Return a new agent whose output weights are large enough to distinguish inputs."""
    torch.manual_seed(0)
    agent = make_agent(AgentConfig(32, 16, 8, **settings))
    if agent.config.network == "reference":
        torch.nn.init.normal_(agent.outputs.weight, std=0.1)
    return agent


@pytest.mark.parametrize("network", ["reference", "paper"])
def test_agent_depends_on_later_edges_but_not_padding(network, float32):
    agent = create_test_agent(network=network)
    value = compute_initial_value(agent, create_diamond_problem())
    padded = compute_initial_value(
        agent, create_diamond_problem(), max_states=20, max_edges=40, max_literals=6
    )
    assert padded == pytest.approx(value, abs=1e-6)
    assert compute_initial_value(agent, create_diamond_problem(last="front_key")) != pytest.approx(
        value, abs=1e-5
    )


def test_agent_without_lookahead_depends_only_on_current_edges(float32):
    agent, level = create_test_agent(lookahead=False), create_diamond_problem().level
    tasks = ["front_ball", "front_ball then front_key then carrying_key", "front_key"]
    short, long, other = (
        compute_initial_value(agent, Problem(level, RewardMachine.parse(task))) for task in tasks
    )
    assert long == pytest.approx(short, abs=1e-6)
    assert other != pytest.approx(short, abs=1e-4)


def test_paper_gru_matches_torch_gru_cell(float32):
    agent, cell = create_test_agent(network="paper"), torch.nn.GRUCell(5 * 5 * 32 + 32 + 16, 8)
    cell.weight_ih, cell.bias_ih = agent.input_gates.parameters()
    cell.weight_hh, cell.bias_hh = agent.hidden_gates.parameters()
    inputs, memory = torch.randn(3, cell.input_size), torch.randn(3, 8)
    torch.testing.assert_close(
        agent._step_gru(memory, agent.input_gates(inputs)), cell(inputs, memory)
    )


@pytest.fixture(params=["reference", "paper"])
def rollouts(request, float32):
    agent = create_test_agent(network=request.param)
    envs = gym.make_vec(
        ENV_ID, 16, rooms=1, task_length=(1, 2), max_episode_steps=12, reward="edge"
    )
    collector = RolloutCollector(envs, Actor(agent, 16), seed=0)
    collector.collect_rollout(20)
    return agent, collector.collect_rollout(40)


def test_evaluate_rollout_reproduces_rollout_outputs(rollouts):
    agent, rollout = rollouts
    log_policy, values = evaluate_rollout(agent, rollout.machines, rollout.inputs, rollout.memory)
    log_probabilities = log_policy.gather(2, rollout.actions[..., None])[..., 0]
    torch.testing.assert_close(log_probabilities, rollout.log_probabilities, atol=1e-4, rtol=0)
    torch.testing.assert_close(values, rollout.values[:-1], atol=1e-4, rtol=0)


def test_advantages_bootstrap_on_truncation_and_skip_autoreset_steps(rollouts):
    _, rollout = rollouts
    assert rollout.terminated.any()
    assert (rollout.ended & ~rollout.terminated).any()
    assert (rollout.is_trained_on[1:] == ~rollout.ended[:-1]).all()
    advantages = estimate_advantages(rollout, 0.9, 1.0)
    for start, env in rollout.is_trained_on.nonzero().tolist():
        stop = next((step for step in range(start, 40) if rollout.ended[step, env]), 39) + 1
        discounted_rewards = sum(
            0.9 ** (step - start) * rollout.rewards[step, env] for step in range(start, stop)
        )
        bootstrap_value = (
            0
            if rollout.terminated[stop - 1, env]
            else 0.9 ** (stop - start) * rollout.values[stop, env]
        )
        expected = discounted_rewards + bootstrap_value - rollout.values[start, env]
        assert advantages[start, env].item() == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muon_steps_along_orthogonal_factor_of_gradient(shape):
    matrix = torch.zeros(shape, requires_grad=True)
    matrix.grad = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    Muon([matrix], lr=1).step()
    left, _, right = torch.linalg.svd(matrix.grad, full_matrices=False)
    assert torch.cosine_similarity(-matrix.flatten(), (left @ right).flatten(), 0) > 0.95
