"""Tests of the behaviour that ALP-GMM, GoalGAN and VDS share."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

from gym_atlas.storage.states import _iterate_leaves, save_state
from gym_atlas.wrappers import ContextSpace, CurriculumWrapper
from gym_atlas.wrappers.curricula import ALPGMM, VDS, GoalGAN, Rollout
from gym_atlas.wrappers.curricula.contextual.exploration.mlp_ensemble import MLPEnsemble
from gym_atlas.wrappers.records import Draws, Episodes
from gym_atlas.wrappers.spaces.saved import SETTINGS_KEY

SPACE = ContextSpace([-7, 0.5], [7, 14])
FAST_SETTINGS = {
    ALPGMM: {"fit_every": 20, "min_steps": 0, "components": (2, 3)},
    GoalGAN: {"threshold": 0.5, "fit_every": 8, "min_steps": 0, "iterations": 3, "pretraining": 3},
    VDS: {"iterations": 2, "candidates": 50, "rollouts": 2},
}
ACTION_SPACE = gym.spaces.Box(-1, 1, (1,))
parametrize_methods = pytest.mark.parametrize("method", FAST_SETTINGS)


def create_curriculum(method, space=SPACE, seed=0):
    return method(space, seed=seed, **FAST_SETTINGS[method])


def compute_sine_returns(contexts):
    return np.sin(1000 * contexts.sum(1))


def play_rounds(curriculum, rounds, compute_returns=compute_sine_returns):
    """Report rounds of one-step episodes in reverse order, dropping some. Return the contexts."""
    played_contexts = []
    for _ in range(rounds):
        draws = curriculum.sample(31).take(np.arange(29)[::-1])
        contexts, ones = draws.problems, np.ones(29)
        returns = compute_returns(contexts)
        curriculum.update(Episodes(draws, returns, ones))
        if isinstance(curriculum, VDS):
            rollout = Rollout(contexts, ones[:, None], returns, contexts, ones, ones)
            curriculum.learn(rollout, lambda observations: observations[:, :1], ACTION_SPACE)
        played_contexts.append(contexts)
    return np.concatenate(played_contexts)


def flatten_state(curriculum):
    leaves = _iterate_leaves(curriculum.state(), "")
    return {name: array.tobytes() for name, array in leaves if array is not None}


@parametrize_methods
@pytest.mark.parametrize("rounds", [0, 3])
def test_loaded_or_copied_curriculum_resumes_exactly(method, rounds, tmp_path):
    original, loaded = create_curriculum(method), create_curriculum(method, seed=1)
    if rounds:
        play_rounds(original, rounds)
        original.sample(3)
    original.save(tmp_path / "saved.npz")
    play_rounds(loaded, 2)
    loaded.load(tmp_path / "saved.npz")
    others = [loaded, copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    expected = play_rounds(original, 3)
    assert original.stats()["fits"] >= 2
    for other in others:
        np.testing.assert_array_equal(play_rounds(other, 3), expected)
        assert flatten_state(other) == flatten_state(original)


@parametrize_methods
def test_invalid_file_leaves_state_unchanged(method, tmp_path):
    curriculum, source = create_curriculum(method), create_curriculum(method, seed=1)
    play_rounds(curriculum, 2), play_rounds(source, 3)
    before = flatten_state(curriculum)

    def corrupt_state(state):
        for name, value in state.items():
            if isinstance(value, dict):
                yield from (state | {name: corrupted} for corrupted in corrupt_state(value))
            elif name != SETTINGS_KEY:  # which version 1 files may lack
                yield {key: entry for key, entry in state.items() if key != name}
                if np.ndim(value) and np.size(value) and np.asarray(value).dtype.kind == "f":
                    yield state | {name: value * np.nan}
                    yield state | {name: value[..., None]}

    one_dimensional = create_curriculum(method, ContextSpace(0, 1))
    play_rounds(one_dimensional, 2)
    for state in [*corrupt_state(source.state()), one_dimensional.state()]:
        save_state(tmp_path / "bad.npz", "curriculum", 1, state)
        with pytest.raises(ValueError, match=r"bad\.npz"):
            curriculum.load(tmp_path / "bad.npz")
        assert flatten_state(curriculum) == before


@parametrize_methods
@pytest.mark.parametrize("space", [SPACE, ContextSpace(1e6, 1e6 + 0.001)], ids=["2-D", "1-D"])
@pytest.mark.parametrize(
    "compute_returns",
    [
        lambda c: np.zeros(len(c)),
        lambda c: compute_sine_returns(c) * 1e6 - 1e9,
        lambda c: compute_sine_returns(c).round(),
    ],
    ids=["constant", "negative", "ties"],
)
def test_degenerate_returns_give_valid_draws_and_finite_stats(method, space, compute_returns):
    curriculum = create_curriculum(method, space)
    keys = list(curriculum.stats())
    assert space.contains_points(play_rounds(curriculum, 4, compute_returns)).all()
    assert list(curriculum.stats()) == keys
    assert np.isfinite(list(curriculum.stats().values())).all()
    assert curriculum.stats()["episodes"] == 4 * 29


@parametrize_methods
def test_seed_determines_draws_and_global_rngs_are_unchanged(method):
    before = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    reseeded = create_curriculum(method, seed=5)
    reseeded.seed(0)
    first, repeated, other = (
        play_rounds(c, 3)
        for c in (create_curriculum(method), reseeded, create_curriculum(method, seed=1))
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert before == (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


@pytest.mark.parametrize("method", [GoalGAN, VDS])
@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])
def test_training_is_independent_of_the_callers_grad_mode(method, grad_mode):
    expected = create_curriculum(method)
    play_rounds(expected, 6)
    with grad_mode():
        curriculum = create_curriculum(method)
        play_rounds(curriculum, 2)
    play_rounds(curriculum, 2)
    with grad_mode():
        curriculum = copy.deepcopy(curriculum)
        curriculum.restore(curriculum.state())
    play_rounds(curriculum, 2)
    assert flatten_state(curriculum) == flatten_state(expected)


@parametrize_methods
def test_any_batch_size_is_accepted_and_non_finite_returns_raise(method):
    curriculum = create_curriculum(method)
    assert [curriculum.sample(n).size for n in (0, 1, 700, 255, 2)] == [0, 1, 700, 255, 2]
    draws = curriculum.sample(2)
    before = flatten_state(curriculum)
    curriculum.update(Episodes(Draws.cut(draws, 0, 0), np.empty(0), np.empty(0)))
    with pytest.raises(ValueError, match="finite"):
        curriculum.update(Episodes(draws, np.array([0, np.nan]), np.ones(2)))
    assert flatten_state(curriculum) == before


@parametrize_methods
@pytest.mark.parametrize("make_env", [gym.make, gym.make_vec])
def test_wrapper_applies_sampled_contexts_to_point_mass(method, make_env):
    env = CurriculumWrapper(
        make_env("Atlas-PointMass-v0", max_episode_steps=2), create_curriculum(method, None)
    )
    env.action_space.seed(0)
    observations, _ = env.reset(seed=0)
    contexts = set()
    for _ in range(150):
        contexts.add(tuple(observations.ravel()[-2:]))
        observations, _, _, truncated, _ = env.step(env.action_space.sample())
        if make_env is gym.make and truncated:
            observations, _ = env.reset()
    assert env.stats()["episodes"] >= 49 and len(contexts) > 20
    assert env.curriculum.space.contains_points(np.array(list(contexts))).all()
    # GoalGAN sees no success, and `VDS.learn` is never called.
    assert (env.stats()["fits"] > 0) == (method is ALPGMM)


def test_import_error_names_the_missing_extra():
    program = """
import sys
sys.modules.update(torch=None, sklearn=None)
from gym_atlas.wrappers.curricula import ALPGMM, VDS, GoalGAN
for method in ALPGMM, GoalGAN, VDS:
    try:
        method()
    except ImportError as error:
        print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert (output.count(".[contexts]"), output.count(".[baselines]")) == (1, 2)


@pytest.mark.parametrize("negative_slope", [None, 0.0, 0.2])
def test_mlp_ensemble_matches_autograd_and_adam(negative_slope):
    rng = np.random.default_rng(0)
    networks = MLPEnsemble(3, (4, 8, 8, 2), rng, negative_slope=negative_slope, learning_rate=0.01)
    layers = [
        [parameter.clone().requires_grad_() for parameter in layer] for layer in networks.layers
    ]
    optimiser = torch.optim.Adam([parameter for layer in layers for parameter in layer], 0.01)
    for inputs in rng.standard_normal((5, 3, 6, 4), np.float32):
        activations = leaf = torch.tensor(inputs, requires_grad=True)
        for weights, biases in layers:
            outputs = activations @ weights + biases
            activations = (
                outputs.tanh()
                if negative_slope is None
                else torch.nn.functional.leaky_relu(outputs, negative_slope)
            )
        optimiser.zero_grad()
        (outputs.square().sum() / 2).backward()
        optimiser.step()

        predictions = networks(inputs)
        np.testing.assert_allclose(predictions, outputs.detach(), atol=1e-5)
        np.testing.assert_allclose(networks.backward(predictions), leaf.grad, atol=1e-5)
        networks.apply_gradients(predictions)
