"""TorchRL, Tianshou and skrl collect the same transitions as single environments, and train."""

import multiprocessing
from copy import copy
from functools import partial
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from cases import run_python
from library_cases import (
    NUM_ENVS,
    NUM_STEPS,
    SEED,
    check_reported_episodes,
    create_spy_env,
    create_vector_env,
    flatten_observations,
    load_example,
    replay_actions,
    run_doc_snippets,
)

from gym_atlas.wrappers import LevelReplay, Mutation
from gym_atlas.wrappers.adapters.manual_reset import ManualResetVectorEnv

# This call fixes the default start method, which importing TorchRL would set to spawn.
START_METHOD = multiprocessing.get_start_method()
for library in ("torchrl.collectors", "torchrl.objectives", "skrl"):
    pytest.importorskip(library)

# ruff: noqa: E402
import skrl
import torch
import torchrl.collectors
import torchrl.envs
from skrl.agents.torch.cem import CEM
from skrl.trainers.torch import SequentialTrainer

from gym_atlas.wrappers.adapters.skrl import AtlasSkrlEnv
from gym_atlas.wrappers.adapters.torchrl import AtlasTorchRLEnv

INFO_KEYS = ["is_success", "train", "problem_id"]
make_skrl_agent = load_example("skrl")["make_agent"]


@pytest.fixture(autouse=True)
def _seed_generators():
    torch.manual_seed(0)
    np.random.seed(0)


def compute_values(observations):
    """A mock critic whose output depends on the observation, and requires a gradient."""
    rows = torch.as_tensor(observations)
    return rows @ torch.linspace(0, 1, rows.shape[-1], requires_grad=True)[:, None]


def collect_with_torchrl(envs, transformed=False):
    env = AtlasTorchRLEnv(envs)
    keys = [key for key in env.observation_keys if key not in INFO_KEYS]
    if transformed:
        env = env.append_transform(torchrl.envs.RewardSum())
    env.set_seed(SEED)
    sizes = {"frames_per_batch": NUM_ENVS * NUM_STEPS // 2, "total_frames": NUM_ENVS * NUM_STEPS}
    batches = []
    for batch in torchrl.collectors.Collector(env, env.rand_action, trust_policy=True, **sizes):
        if hasattr(envs, "curriculum"):
            env.report_values(compute_values(batch["observation"]))
        batches.append(batch)
    steps = torch.cat(batches, 1).transpose(0, 1)
    assert torch.equal(steps["next", "is_success"], steps["next", "terminated"])
    return {
        "seen": flatten_observations(steps.select(*keys), (NUM_STEPS, NUM_ENVS)),
        "reached": flatten_observations(steps["next"].select(*keys), (NUM_STEPS, NUM_ENVS)),
        "actions": steps["action"].numpy(),
        "rewards": steps["next", "reward"][..., 0].numpy(),
        "terminated": steps["next", "terminated"][..., 0].numpy(),
        "ended": steps["next", "done"][..., 0].numpy(),
    }


def create_tianshou_collector(envs):
    import tianshou.data  # lazy, so that the other libraries are tested where it has no build
    from tianshou.algorithm.algorithm_base import Policy

    from gym_atlas.wrappers.adapters.tianshou import AtlasTianshouEnv

    class RandomPolicy(Policy):
        def __init__(self):
            super().__init__(action_space=gym.spaces.Discrete(6))

        def forward(self, batch, state=None):
            return tianshou.data.Batch(act=np.random.randint(6, size=len(batch.obs)))

    def report_step_values(_, step):
        env.report_values(compute_values(step.obs))

    env = AtlasTianshouEnv(envs, infos=["is_success"])
    buffer = tianshou.data.VectorReplayBuffer(NUM_ENVS * NUM_STEPS, NUM_ENVS)
    hook = report_step_values if hasattr(envs, "curriculum") else None
    collector = tianshou.data.Collector(RandomPolicy(), env, buffer, on_step_hook=hook)
    collector.reset(gym_reset_kwargs={"seed": SEED})
    return collector


def collect_with_tianshou(envs):
    collector = create_tianshou_collector(envs)
    for _ in range(2):
        collector.collect(n_step=NUM_ENVS * NUM_STEPS // 2)
    steps = collector.buffer[np.arange(NUM_ENVS * NUM_STEPS).reshape(NUM_ENVS, NUM_STEPS).T.ravel()]
    assert np.array_equal(steps.info.is_success, steps.terminated)
    names = {"actions": "act", "rewards": "rew", "terminated": "terminated", "ended": "done"}
    return {
        "seen": flatten_observations(steps.obs, (NUM_STEPS, NUM_ENVS)),
        "reached": flatten_observations(steps.obs_next, (NUM_STEPS, NUM_ENVS)),
        **{
            key: steps[tianshou_key].reshape(NUM_STEPS, NUM_ENVS)
            for key, tianshou_key in names.items()
        },
    }


def create_skrl_trainer(envs, agent, steps=NUM_STEPS):
    skrl.config.torch.key = SEED
    config = {"timesteps": steps, "close_environment_at_exit": False, "disable_progressbar": True}
    return SequentialTrainer(env=AtlasSkrlEnv(envs, agent), agents=agent, cfg=config)


def collect_with_skrl(envs):
    def record_transition(**transition):
        rows.append(
            {key: value.clone() for key, value in transition.items() if torch.is_tensor(value)}
        )
        original_record(**transition)

    width = flatten_observations(envs.single_observation_space.sample(), ()).shape
    flattened = copy(envs)  # the example's network takes one Box
    flattened.single_observation_space = gym.spaces.Box(-np.inf, np.inf, width)
    agent, rows = make_skrl_agent(flattened, NUM_STEPS + 1), []  # too few steps for an update
    original_record, agent.record_transition = agent.record_transition, record_transition
    create_skrl_trainer(envs, agent).train()
    steps = {key: torch.stack([row[key] for row in rows]).squeeze(-1).numpy() for key in rows[0]}

    def predict_values(observations):
        inputs = {"observations": torch.from_numpy(observations).flatten(0, 1)}
        return agent.value.act(inputs)[0].detach().numpy().reshape(NUM_STEPS, NUM_ENVS)

    # The stored rewards include the final observation's value only after a truncation.
    is_truncated = steps["truncated"] & ~steps["terminated"]
    bootstraps = (
        agent.cfg.discount_factor * predict_values(steps["next_observations"]) * is_truncated
    )
    stored_rewards = agent.memory.get_tensor_by_name("rewards")[:NUM_STEPS, :, 0]
    np.testing.assert_allclose(stored_rewards, steps["rewards"] + bootstraps, rtol=1e-4, atol=1e-4)
    return steps | {
        "seen": steps["observations"],
        "reached": steps["next_observations"],
        "ended": steps["terminated"] | steps["truncated"],
        "values": predict_values(steps["observations"]),
    }


COLLECTORS = {
    "torchrl": collect_with_torchrl,
    "torchrl, transformed": partial(collect_with_torchrl, transformed=True),
    "tianshou": collect_with_tianshou,
    "skrl": collect_with_skrl,
}
VECTOR_KWARGS = {
    "native": {},
    "disabled": {"autoreset_mode": "disabled"},
    "sync": {"vectorization_mode": "sync"},
}


@pytest.mark.parametrize(
    ("kind", "observation"),
    [("native", "dict"), ("native", "features"), ("disabled", "features"), ("sync", "dict")],
)
@pytest.mark.parametrize("library", COLLECTORS)
def test_transitions_match_single_environments(library, kind, observation):
    steps = COLLECTORS[library](create_vector_env(observation=observation, **VECTOR_KWARGS[kind]))
    for name, expected in replay_actions(steps["actions"], observation).items():
        np.testing.assert_array_equal(steps[name], expected, name)


@pytest.mark.parametrize("kind", ["native", "sync"])
@pytest.mark.parametrize("library", COLLECTORS)
def test_each_episode_is_reported_with_its_values(library, kind):
    envs = create_spy_env(**VECTOR_KWARGS[kind])
    steps = COLLECTORS[library](envs)
    values = steps.get("values", compute_values(steps["seen"]).detach().numpy()[..., 0])
    check_reported_episodes(
        envs.curriculum, steps["actions"], values, steps["terminated"], steps["ended"]
    )


@pytest.mark.parametrize("library", ["torchrl", "tianshou", "skrl"])
def test_examples_update_their_agent_and_their_curriculum(library, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    initial_parameters, step = {}, torch.optim.Adam.step

    def step_and_record(optimizer):
        for parameter in optimizer.param_groups[0]["params"]:
            initial_parameters.setdefault(parameter, parameter.detach().clone())
        step(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", step_and_record)
    # A robust agent has no replays to train on until the warm-up ends.
    actor, envs = load_example(library)["main"](steps=49152 if library == "torchrl" else 8192)
    assert envs.stats()["size"] > 0
    for parameter in actor.parameters():
        assert parameter.isfinite().all() and not torch.equal(
            parameter, initial_parameters[parameter]
        )


def test_multiprocessing_start_method_is_unchanged():
    run_doc_snippets("torchrl")
    assert multiprocessing.get_start_method() == START_METHOD


@pytest.mark.parametrize("observation", ["dict", "features"])
@pytest.mark.parametrize("size", [1, 3])
def test_torchrl_specs_are_valid(size, observation):
    env = AtlasTorchRLEnv(Mutation(create_vector_env(size, observation=observation)))
    torchrl.envs.check_env_specs(env, break_when_any_done="both")
    assert set(INFO_KEYS) < set(env.observation_keys)


def test_torchrl_steps_a_third_party_environment():
    envs = LevelReplay(gym.make_vec("CartPole-v1", 3, "sync"))
    steps = AtlasTorchRLEnv(envs).rollout(100, break_when_any_done=False)
    assert envs.stats()["episodes"] == steps["next", "done"].sum() > 0


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")  # a space's bounds
def test_torchrl_gym_wrapper_works_without_autoreset():
    envs = Mutation(create_vector_env(observation="features", autoreset_mode="disabled"))
    env = torchrl.envs.GymWrapper(envs, categorical_action_encoding=True)
    steps = env.rollout(NUM_STEPS, break_when_any_done=False)
    env.reset()
    assert envs.stats()["episodes"] >= steps["next", "done"].sum() >= NUM_ENVS * NUM_STEPS // 5


def test_torchrl_maybe_reset_matches_the_base_class():
    class BaseResetEnv(AtlasTorchRLEnv):
        maybe_reset = torchrl.envs.EnvBase.maybe_reset

    def select_actions(tensordict):
        memory = tensordict.get("memory", torch.zeros(NUM_ENVS, 2))
        return tensordict.update({"action": torch.randint(6, (NUM_ENVS,)), "memory": memory + 1})

    runs = []
    for env_class in (AtlasTorchRLEnv, BaseResetEnv):
        env = env_class(Mutation(create_vector_env(), robust=True, warm_up=8))
        env.set_seed(SEED), torch.manual_seed(0)
        runs.append(
            env.rollout(NUM_STEPS, select_actions, break_when_any_done=False, trust_policy=True)
        )
    assert set(runs[0].keys(True)) == set(runs[1].keys(True)) and (runs[0] == runs[1]).all()
    assert (runs[0]["memory"][:, 1:] == 1).any() and 0 < runs[0]["train"].float().mean() < 1
    assert torch.equal(runs[0]["problem_id"], runs[0]["next", "problem_id"])


def test_torchrl_idle_sub_environments_are_not_scored():
    envs = Mutation(create_vector_env(64))
    env = AtlasTorchRLEnv(envs)
    env.set_seed(SEED)
    steps = env.rollout(NUM_STEPS, break_when_any_done=False, break_when_all_done=True)
    assert steps.shape == (64, 5) and steps["next", "done"][:, -1].all()
    assert steps["next", "done"][:, :-1].any()
    env.reset()
    assert envs.stats()["episodes"] == 64


def test_torchrl_reset_applies_seed_and_options():
    env = AtlasTorchRLEnv(create_vector_env())
    env.set_seed(SEED)
    initial_data, problems = env.reset(), list(env.envs.problems)
    assert not (env.reset(initial_data.clone()) == initial_data).all()  # the seed applies only once
    assert (env.reset(seed=SEED) == initial_data).all()
    env.reset(options={"problem": problems[2]})
    assert list(env.envs.problems) == [problems[2]] * NUM_ENVS


def test_a_late_torchrl_seed_does_not_restart_the_run():
    env = AtlasTorchRLEnv(envs := create_spy_env(max_episode_steps=1))
    initial_data = env.reset()
    env.set_seed(SEED)
    env.rollout(3, auto_reset=False, tensordict=initial_data, break_when_any_done=False)
    env.report_values(torch.zeros(NUM_ENVS, 3, 1))
    assert len(envs.curriculum.reported) == 3 * NUM_ENVS


def test_tianshou_collects_whole_episodes_and_only_those_are_scored():
    collector = create_tianshou_collector(envs := create_spy_env())
    lengths = [collector.collect(n_episode=count).lens for count in (NUM_ENVS + 3, 2 * NUM_ENVS)]
    steps = collector.buffer.sample(0)[0]
    episodes = np.split(steps.act, np.flatnonzero(steps.done)[:-1] + 1)
    assert len(episodes) == sum(map(len, lengths)) == 3 * NUM_ENVS + 3
    assert sorted(episode[0].tolist() for episode in envs.curriculum.reported) == sorted(
        map(list, episodes)
    )


def test_tianshou_steps_and_resets_sub_environments_by_id():
    from gym_atlas.wrappers.adapters.tianshou import AtlasTianshouEnv

    env, reference = (
        AtlasTianshouEnv(create_vector_env(observation="features")),
        create_vector_env(observation="features"),
    )
    env.seed(SEED), reference.reset(seed=SEED)
    assert env.action_space == [reference.single_action_space] * len(env)
    expected = reference.step(np.array([0, 1, 0, 0, 0, 2, 0, 0]))[0]
    np.testing.assert_array_equal(env.step([2, 1], [5, 1])[0], expected[[5, 1]])
    with pytest.raises(gym.error.ResetNeeded, match="reset environment 0"):
        env.step([0], [0])
    assert len(env.reset(0)[0]) == len(env.step([0], [0])[0]) == 1
    with pytest.raises(ValueError, match="actions for 2 sub-environments"):
        env.step([0], [0, 1])
    with pytest.raises(ValueError, match="got 'train'"):
        AtlasTianshouEnv(create_vector_env(), infos=["train"]).reset()


def test_skrl_steps_a_single_sub_environment():
    envs = Mutation(create_vector_env(1, observation="features"), score="max_mc")
    agent = make_skrl_agent(envs, NUM_STEPS + 1)
    create_skrl_trainer(envs, agent).train()
    done_flags = [
        agent.memory.get_tensor_by_name(name)[:NUM_STEPS] for name in ("terminated", "truncated")
    ]
    assert envs.stats()["episodes"] == sum(done_flags).sum() >= NUM_STEPS // 5


def test_skrl_evaluation_requires_the_curriculum_in_eval_mode():
    envs = create_spy_env()
    trainer = create_skrl_trainer(envs, make_skrl_agent(envs), steps=12)
    with pytest.raises(RuntimeError, match=r"eval\(\) first"):
        trainer.eval()
    envs.eval()
    trainer.eval()
    assert not envs.curriculum.reported
    envs.train()
    trainer.train()
    assert envs.curriculum.reported


def test_adapters_raise_for_unsupported_usage():
    for envs, message in [
        (gym.make("Atlas-OneRoom-v0"), "expected a vector"),
        (create_vector_env(autoreset_mode="same_step"), "same_step"),
        (Mutation(create_vector_env(copy=False)), "copy=False"),
        (create_vector_env(vectorization_mode="sync", vector_kwargs={"copy": False}), "copy=False"),
    ]:
        with pytest.raises(ValueError, match=message):
            ManualResetVectorEnv(envs)
    with pytest.raises(ValueError, match="no curriculum"):
        AtlasTorchRLEnv(create_vector_env()).report_values(torch.zeros(NUM_ENVS, 0, 1))
    with pytest.raises(ValueError, match=rf"\({NUM_ENVS}, steps, 1\)"):
        AtlasTorchRLEnv(create_spy_env()).report_values(torch.zeros(3, NUM_ENVS))
    with pytest.raises(gym.error.ResetNeeded):  # instead of a dummy step
        manual_envs = ManualResetVectorEnv(create_vector_env())
        manual_envs.reset()
        for _ in range(6):
            manual_envs.step(np.zeros(NUM_ENVS, int))

    agent = make_skrl_agent(envs := create_spy_env())
    config = {"experiment": agent.cfg.experiment}
    spaces = {"observation_space": agent.observation_space, "action_space": agent.action_space}
    with pytest.raises(ValueError, match="CEM has none"):
        create_skrl_trainer(
            envs, CEM(models={"policy": agent.policy}, cfg=config, **spaces)
        ).train()
    agent.cfg.time_limit_bootstrap = False
    with pytest.raises(ValueError, match="time_limit_bootstrap=True"):
        AtlasSkrlEnv(envs, agent)


def test_a_missing_library_names_its_install_command():
    script = """
        import importlib, sys

        class Absent:
            def find_spec(self, name, *_):
                if name in sys.argv[1:]:
                    raise ModuleNotFoundError(name=name)

        sys.meta_path.insert(0, Absent())
        for name in sys.argv[1:]:
            try:
                importlib.import_module(f"gym_atlas.wrappers.adapters.{name}")
            except ImportError as error:
                print(f"needs {name}: pip install" in str(error))
    """
    assert run_python(script, "torchrl", "tianshou", "skrl", "pufferlib").split() == ["True"] * 4


@pytest.mark.skipif(not find_spec("pufferlib"), reason="docs/libraries.md says how to install it")
def test_pufferlib(tmp_path):
    """Runs in a subprocess: the import changes warnings, signals and the working directory."""
    script = """
        import os, sys
        import numpy as np, torch
        from library_cases import *

        os.chdir(sys.argv.pop())
        import pufferlib.vector
        from gym_atlas.wrappers.adapters.pufferlib import AtlasPufferEnv

        def make_env(buf=None, seed=None):
            return AtlasPufferEnv(create_vector_env(observation="features"), buf)

        actions = np.random.default_rng(0).integers(6, size=(NUM_STEPS, NUM_ENVS), dtype=np.int32)
        expected = replay_actions(actions, "features")
        for env in (make_env(), pufferlib.vector.make(make_env, backend="Serial")):
            env.async_reset(SEED)
            seen = env.recv()[0]
            for step, row in enumerate(actions):
                assert np.array_equal(seen, expected["seen"][step])
                env.send(row)
                seen, rewards, terminals, truncations, *_ = env.recv()
                assert np.array_equal(rewards, expected["rewards"][step])
                assert np.array_equal(terminals, expected["ended"][step])
                assert np.array_equal(terminals & ~truncations, expected["terminated"][step])

        from pufferlib import models, pufferl

        env = AtlasPufferEnv(envs := create_spy_env())
        config = pufferl.load_config("default")["train"] | {"env": "atlas", "device": "cpu"}
        config |= {"optimizer": "adam", "minibatch_size": 64, "use_rnn": True}
        trainer = pufferl.PuffeRL(config, env, models.LSTMWrapper(env, models.Default(env)))
        try:
            trainer.evaluate()
        finally:
            trainer.close()
        env.report_values(trainer.values)
        ended = np.vstack([trainer.terminals.T[1:], env.terminals]) > 0
        won = np.vstack([trainer.rewards.T[1:], env.rewards]) > 0
        check_reported_episodes(envs.curriculum, trainer.actions.T, trainer.values.T, won, ended)

        main = load_example("pufferlib")["main"]
        (short, _), (long, envs) = main(steps=8192), main(steps=16384)
        assert envs.stats()["size"] > 0 and long.value.weight.isfinite().all()
        assert not torch.equal(short.value.weight, long.value.weight)
        print("updated")
    """
    assert run_python(script, tmp_path).endswith("updated")
