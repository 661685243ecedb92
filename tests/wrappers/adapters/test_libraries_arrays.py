"""Conversion of torch and JAX arrays, and the two examples with their own training loop."""

from importlib.util import find_spec
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch
from cases import run_python
from library_cases import (
    EXAMPLES,
    NUM_ENVS,
    NUM_STEPS,
    SEED,
    check_reported_episodes,
    create_spy_env,
    create_vector_env,
    load_example,
    run_doc_snippets,
)

from gym_atlas.wrappers import HindsightRelabel, Mutation

pytest.importorskip("array_api_compat")


def assert_converted_equal(converted, expected, array_type):
    if isinstance(expected, dict):
        assert converted.keys() == expected.keys()
        converted, expected = [converted[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(converted, expected, strict=True):
            assert_converted_equal(*pair, array_type)
    else:  # JAX defaults to 32-bit dtypes
        assert isinstance(converted, array_type)
        np.testing.assert_array_equal(converted, expected.astype(np.asarray(converted).dtype))


def check_conversion(convert, as_array):
    """Compare results only at the end, since converted arrays share the environment's memory."""
    wrappers = [lambda envs: envs, lambda envs: HindsightRelabel(Mutation(envs, warm_up=8))]
    modes = [("next_step", 256), ("disabled", NUM_ENVS)]  # large arrays are recycled
    for wrap, observation, (mode, size) in product(wrappers, ["dict", "features"], modes):
        actions, runs = np.random.default_rng(0).integers(6, size=(12, size)), []
        for outer, convert_actions in [(convert, as_array), (lambda envs: envs, np.asarray)]:
            envs = outer(
                wrap(create_vector_env(size, observation=observation, autoreset_mode=mode))
            )
            runs.append(results := [envs.reset(seed=SEED)])
            for row in actions:
                results.append(envs.step(convert_actions(row)))
                if mode == "disabled":
                    ended = results[-1][2] | results[-1][3]
                    results.append(envs.reset(options={"reset_mask": ended}))
        assert_converted_equal(*runs, type(as_array(actions)))


def check_values(convert, as_array):
    inner, rng = create_spy_env(), np.random.default_rng(0)
    actions, values = (
        rng.integers(6, size=(NUM_STEPS, NUM_ENVS)),
        rng.random((NUM_STEPS, NUM_ENVS), np.float32),
    )
    envs = convert(inner)
    envs.reset(seed=SEED)
    flags = np.array([[np.asarray(f) for f in envs.step(as_array(row))[2:4]] for row in actions])
    inner.report_values(as_array(values))
    ended = flags.any(1)
    is_dummy = np.concatenate([np.zeros_like(ended[:1]), ended[:-1]])
    check_reported_episodes(inner.curriculum, actions, values, flags[:, 0], ended, is_dummy)


def check_advantages(compute_advantages, gamma, gae_lambda):
    """Compare with GAE's definition, a sum over the remaining steps of each episode."""
    rng = np.random.default_rng(0)
    rewards, values = rng.random((2, NUM_STEPS + 1, NUM_ENVS), np.float32)
    ended = rng.random((NUM_STEPS, NUM_ENVS)) < 0.2
    terminated = ended & (rng.random(ended.shape) < 0.5)
    expected = np.zeros(ended.shape)
    for start, env_index in np.ndindex(ended.shape):
        for step in range(start, NUM_STEPS):
            # After a truncation, the dummy step's row has the final observation's value.
            next_value = 0 if terminated[step, env_index] else values[step + 1, env_index]
            td_error = rewards[step, env_index] + gamma * next_value - values[step, env_index]
            expected[start, env_index] += (gamma * gae_lambda) ** (step - start) * td_error
            if ended[step, env_index]:
                break
    actual = compute_advantages(rewards[:-1], values[:-1], values[-1], terminated, ended)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("check", [check_conversion, check_values])
def test_torch_arrays(check):
    check(gym.wrappers.vector.NumpyToTorch, torch.as_tensor)


def check_jax():
    import jax
    import jax.numpy as jnp

    for check in (check_conversion, check_values):
        check(lambda envs: gym.wrappers.vector.ArrayConversion(envs, np, jnp), jnp.asarray)
    check_values(lambda envs: envs, jnp.asarray)
    run_doc_snippets("jax")

    script = load_example("jax")
    check_advantages(script["compute_advantages"], script["GAMMA"], script["GAE_LAMBDA"])
    (early, _), (late, envs) = script["main"](steps=8192), script["main"](steps=49152)
    initial = script["init_layers"](np.random.default_rng(0), (361, 128, 128, 7))
    for first, second, third in zip(*map(jax.tree.leaves, (initial, early, late)), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-7)  # the warm-up has no replays
        assert np.isfinite(third).all() and (third != second).any()
    assert envs.stats()["size"] > 0


@pytest.mark.skipif(not (find_spec("jax") and find_spec("optax")), reason="needs JAX and Optax")
def test_jax_arrays():
    """Runs in a subprocess, since every fork warns once JAX has run."""
    script = "import runpy, sys; runpy.run_path(sys.argv[1])['check_jax'](); print('checked')"
    assert run_python(script, __file__).endswith("checked")


def test_cleanrl_example_computes_gae():
    compute_advantages = load_example("cleanrl")["compute_advantages"]
    check_advantages(
        lambda *arrays: compute_advantages(*map(torch.tensor, arrays), 0.9, 0.8), 0.9, 0.8
    )


@pytest.mark.parametrize("has_curriculum", [True, False])
def test_cleanrl_example_excludes_dummy_steps_from_the_loss(has_curriculum):
    lines = (EXAMPLES / "cleanrl_ppo.py").read_text(encoding="utf-8").splitlines()
    plain_lines = [line for line in lines if not line.endswith("  # curriculum")]
    assert len(lines) - len(plain_lines) == 3
    script, batch_sizes = {"__name__": __name__}, []
    exec("\n".join(lines if has_curriculum else plain_lines), script)

    class Agent(script["Agent"]):
        def forward(self, observations):
            if torch.is_grad_enabled():
                batch_sizes.append(len(observations))
            return super().forward(observations)

    script["Agent"] = Agent
    # One-step episodes: every second step is a dummy, the first of every second rollout included.
    settings = {"num_envs": 16, "rollout_steps": 3, "max_episode_steps": 1, "minibatches": 1}
    agent, envs = script["main"](steps=4 * 3 * 16, **settings)
    assert batch_sizes == [32, 16, 32, 16]
    assert all(parameter.grad.any() for parameter in agent.parameters())
    assert not has_curriculum or envs.env.stats()["episodes"] == sum(batch_sizes)
