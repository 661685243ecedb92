"""The Stable-Baselines3 adapters, against that library's own classes."""

import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from cases import ENV_ID, run_python

pytest.importorskip("sb3_contrib")

import torch
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from gym_atlas import Level, Problem, RewardMachine
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.sb3 import GraphExtractor
from gym_atlas.tasks.propositions import decode_literal
from gym_atlas.wrappers import CurriculumWrapper, HindsightRelabel, LevelReplay, Mutation
from gym_atlas.wrappers.adapters.sb3 import (
    AtlasVecEnv,
    CurriculumCallback,
    HindsightReplayBuffer,
    as_policy,
)
from gym_atlas.wrappers.curricula import PLR, DomainRandomisation

LEVEL = Level.parse("""
    ## ## ## ## ##
    ## >. kr .. ##
    ## .. .. or ##
    ## ## ## ## ##""")
EASY, LONG = (
    Problem(LEVEL, RewardMachine.parse(task))
    for task in ("carrying_key", "carrying_key then front_ball then front_square")
)
COMMON_KWARGS = {"seed": 0, "device": "cpu"}
ON_POLICY_KWARGS = COMMON_KWARGS | {"n_steps": 8, "batch_size": 32, "n_epochs": 1}
OFF_POLICY_KWARGS = COMMON_KWARGS | {"learning_starts": 32, "buffer_size": 10_000, "train_freq": 8}


@pytest.fixture(autouse=True)
def use_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # threads are far slower on a busy machine
    yield
    torch.set_num_threads(threads)


def make_vector_env(size=4, **keywords):
    return gym.make_vec(ENV_ID, size, **{"max_episode_steps": 6} | keywords)


def make_dummy_vec_env(curriculum, size=4, **keywords):
    """Return a `DummyVecEnv` whose sub-environments share a curriculum."""
    make_env = partial(gym.make, ENV_ID, **{"max_episode_steps": 6} | keywords)
    return make_vec_env(lambda: CurriculumWrapper(make_env(), curriculum), size)


def take_random_steps(env, count):
    actions = np.random.default_rng(0).integers(6, size=(count, env.num_envs))
    return [env.step(row) for row in actions]


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
@pytest.mark.parametrize("observation", ["dict", "features"])
def test_vec_env_matches_a_dummy_vec_env_of_monitors(observation, mode):
    """Results are compared only at the end, which detects overwritten arrays."""
    keywords = {"problems": [EASY, LONG], "observation": observation, "reward": "edge"}
    keywords["max_episode_steps"] = 5
    runs = []
    for env in (
        AtlasVecEnv(make_vector_env(autoreset_mode=mode, **keywords)),
        make_vec_env(partial(gym.make, ENV_ID, **keywords), 4),
    ):
        env.seed(3)
        env.set_options([{}, {"problem": EASY}, {}, {"problem": LONG}])
        run = [env.reset(), list(env.reset_infos), *take_random_steps(env, 83)]
        run += [env.reset(), *take_random_steps(env, 10), env.env_method("labels", indices=[2, 0])]
        episodes = [info["episode"] for step in run[2:85] for info in step[3] if "episode" in info]
        for step in run[2:85] + run[86:-1]:
            assert (step[1].dtype, step[2].dtype) == (np.float32, np.bool_)
            for info in step[3]:
                assert info.get("episode", {"t": 0}).pop("t") >= 0
        runs.append((run, env.get_attr("problem"), env.observation_space, env.action_space))
        assert {episode["l"] for episode in episodes} >= {1, 5}

    (actual, *actual_attributes), (expected, *expected_attributes) = runs
    np.testing.assert_equal(actual, expected)
    assert actual_attributes == expected_attributes


def test_adapter_does_not_change_the_curriculum():
    env = AtlasVecEnv(Mutation(make_vector_env(), warm_up=4, robust=True))
    envs = Mutation(make_vector_env(autoreset_mode="same_step"), warm_up=4, robust=True)
    env.seed(5)
    np.testing.assert_equal(env.reset(), envs.reset(seed=5)[0])
    for actions in np.random.default_rng(0).integers(6, size=(40, 4)):
        (observations, _, _, infos), (expected, *_, columns) = env.step(actions), envs.step(actions)
        np.testing.assert_equal(observations, expected)
        for key in ("train", "problem_id"):
            assert [info[key] for info in infos] == columns[key].tolist()
    assert env.env_method("stats") == [envs.stats()] * 4
    assert env.vector.autoreset_mode is env.vector.metadata["autoreset_mode"] is envs.autoreset_mode


def test_curriculum_methods_are_callable_through_sb3_and_gymnasium_wrappers(tmp_path):
    inner = LevelReplay(make_vector_env(autoreset_mode="same_step", observation="features"))
    env = VecNormalize(AtlasVecEnv(gym.wrappers.vector.ClipReward(inner, 0, 1)))
    assert env.get_attr("curriculum", 1) == [inner.curriculum]
    assert env.env_is_wrapped(type(inner)) == [True] * 4 and not env.has_attr("nothing")

    env.env_method("eval")
    env.reset()
    assert {info["problem_id"] for step in take_random_steps(env, 12) for info in step[3]} == {-1}
    env.env_method("train")
    env.reset()
    take_random_steps(env, 6)
    env.env_method("save", tmp_path / "run.npz", indices=0)
    saved = env.env_method("stats", indices=3)
    take_random_steps(env, 6)
    assert 4 <= saved[0]["episodes"] < inner.stats()["episodes"]
    env.env_method("load", tmp_path / "run.npz")
    assert saved == [inner.stats()]

    with pytest.raises(ValueError, match="eval acts on all sub-environments, got indices=0"):
        env.env_method("eval", indices=0)
    with pytest.raises(ValueError, match="all sub-environments"):
        env.set_attr("render_mode", None, indices=[1, 2])
    with pytest.raises(AttributeError, match="no attribute 'difficulty'"):
        env.set_attr("difficulty", 3)


def test_sb3_evaluates_logs_and_renders_without_a_monitor():
    env = AtlasVecEnv(
        make_vector_env(problems=[EASY], observation="features", render_mode="rgb_array")
    )
    model = PPO("MlpPolicy", env, **ON_POLICY_KWARGS).learn(128)
    returns = [episode["r"] for episode in model.ep_info_buffer]
    assert returns == list(model.ep_success_buffer) and 0 < np.mean(returns) < 1

    returns, lengths = evaluate_policy(model, env, 20, False, return_episode_rewards=True)
    assert len(returns) == 20 and all(r or n == 6 for r, n in zip(returns, lengths, strict=True))
    height, width, _ = env.get_images()[0].shape
    assert env.render().shape == (2 * height, 2 * width, 3)


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: gym.make(ENV_ID), "make_vec_env"),
        (lambda: gym.make_vec(ENV_ID, 2, "sync"), "make_vec_env"),
        (lambda: make_vector_env(copy=False), "copy=False"),
    ],
)
def test_vec_env_raises_for_unsupported_environments(make_env, message):
    with pytest.raises(ValueError, match=message):
        AtlasVecEnv(make_env())


def test_missing_library_error_has_the_install_command():
    script = """
        import importlib, sys

        sys.modules["stable_baselines3"] = None
        for name in ("wrappers.adapters.sb3", "baselines.sb3"):
            try:
                importlib.import_module(f"gym_atlas.{name}")
            except ImportError as error:
                print("pip install" in str(error))
    """
    assert run_python(script).split() == ["True", "True"]


class ValueRecordingCurriculum(DomainRandomisation):
    """Records the values of each reported episode."""

    needs = frozenset({"values"})

    def __init__(self):
        super().__init__()
        self.reported_values = []

    def update(self, episodes):
        super().update(episodes)
        self.reported_values += [
            row[:n] for row, n in zip(episodes.values, episodes.lengths, strict=True)
        ]


class ExpectedValuesCallback(BaseCallback):
    """Computes each episode's values independently, and stops training in mid-rollout."""

    def __init__(self, compute_values):
        super().__init__()
        self.compute_values, self.running, self.finished = compute_values, [[], [], [], []], []

    def _on_step(self):
        with torch.no_grad():
            values = self.compute_values(
                self.model, torch.as_tensor(self.model._last_obs)
            ).flatten()
        for env_index, done in enumerate(self.locals["dones"]):
            self.running[env_index].append(values[env_index].item())
            if done:
                self.finished.append(self.running[env_index])
                self.running[env_index] = []
        return self.n_calls < 30


def predict_values(model, observations):
    return model.policy.predict_values(observations)


def predict_recurrent_values(model, observations):
    starts = torch.as_tensor(model._last_episode_starts).float()
    return model.policy.predict_values(observations, model._last_lstm_states.vf, starts)


LEARNERS = {
    "PPO": (lambda env: PPO("MlpPolicy", env, **ON_POLICY_KWARGS), predict_values),
    "normalised": (
        lambda env: PPO("MlpPolicy", VecNormalize(env), **ON_POLICY_KWARGS),
        predict_values,
    ),
    "recurrent": (
        lambda env: RecurrentPPO("MlpLstmPolicy", env, **ON_POLICY_KWARGS),
        predict_recurrent_values,
    ),
    "DQN": (
        lambda env: DQN("MlpPolicy", env, **OFF_POLICY_KWARGS),
        lambda m, x: m.q_net(x).max(1)[0],
    ),
}


@pytest.mark.parametrize("is_native", [True, False])
@pytest.mark.parametrize("learner", LEARNERS)
def test_each_episode_is_reported_with_its_values(learner, is_native):
    (make_model, compute_values), curriculum = LEARNERS[learner], ValueRecordingCurriculum()
    keywords = {"problems": [EASY, LONG], "observation": "features"}
    if is_native:
        env = AtlasVecEnv(CurriculumWrapper(make_vector_env(**keywords), curriculum))
    else:
        env = make_dummy_vec_env(curriculum, **keywords)
    callback = ExpectedValuesCallback(compute_values)
    make_model(env).learn(1000, [callback, CurriculumCallback()])

    assert len(callback.finished) >= 20
    reported, expected = (
        sorted(map(list, episodes)) for episodes in (curriculum.reported_values, callback.finished)
    )
    assert list(map(len, reported)) == list(map(len, expected))
    np.testing.assert_allclose(np.concatenate(reported), np.concatenate(expected), rtol=1e-5)


def test_stats_are_logged_and_values_only_reported_if_needed(capsys):
    env = AtlasVecEnv(Mutation(make_vector_env(observation="features")))
    model = QRDQN("MlpPolicy", env, **OFF_POLICY_KWARGS).learn(32)
    model.learn(64, CurriculumCallback(log_every=1), log_interval=None)
    logged = model.logger.name_to_value
    assert all(logged[f"curriculum/{key}"] == value for key, value in env.vector.stats().items())

    PPO("MlpPolicy", env, verbose=1, **ON_POLICY_KWARGS).learn(32, CurriculumCallback())
    assert "curriculum/" in capsys.readouterr().out

    model.set_env(AtlasVecEnv(Mutation(make_vector_env(observation="features"), score="max_mc")))
    with pytest.raises(ValueError, match="QRDQN has no values"):
        model.learn(32, CurriculumCallback())
    model.set_env(AtlasVecEnv(make_vector_env(observation="features")))
    with pytest.raises(ValueError, match="curriculum wrapper"):
        model.learn(32, CurriculumCallback())


def fill_replay_buffer(env, steps, **settings):
    """Return DQN's buffer after some random steps, with no training."""
    policy = (
        "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    )
    settings = (
        OFF_POLICY_KWARGS | {"learning_starts": 10**6, "policy_kwargs": {"net_arch": []}} | settings
    )
    return DQN(policy, env, **settings).learn(steps).replay_buffer


def get_hindsight_kwargs(**ratios):
    return {"replay_buffer_class": HindsightReplayBuffer, "replay_buffer_kwargs": ratios}


def stack_transitions(*columns):
    """Return one row per transition: observation, action, reward, next observation and done."""
    arrays = [p for c in columns for p in (c.values() if isinstance(c, dict) else [c])]
    return np.column_stack(
        [np.asarray(array, np.float32).reshape(len(array), -1) for array in arrays]
    )


def get_stored_transitions(buffer):
    def flatten_rows(array):
        if isinstance(array, dict):
            return {key: flatten_rows(array[key]) for key in sorted(array)}
        return array[: buffer.size()].reshape(buffer.size() * buffer.n_envs, -1)

    ends = buffer.dones * (1 - buffer.timeouts)
    columns = buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations, ends
    return stack_transitions(*map(flatten_rows, columns))


@pytest.mark.parametrize("size", [10_000, 44])
@pytest.mark.parametrize("observation", ["dict", "features"])
def test_buffer_without_hindsight_matches_the_standard_buffer(observation, size):
    def make_env():
        return AtlasVecEnv(
            HindsightRelabel(make_vector_env(problems=[EASY], observation=observation))
        )

    standard = fill_replay_buffer(make_env(), 128, buffer_size=size)
    actual = fill_replay_buffer(
        make_env(), 128, buffer_size=size, **get_hindsight_kwargs(relabeled=0)
    )
    assert type(standard) in (ReplayBuffer, DictReplayBuffer) and standard.timeouts.any()
    np.testing.assert_array_equal(get_stored_transitions(actual), get_stored_transitions(standard))

    sample = actual.sample(200)
    assert type(sample) is type(standard.sample(1))
    sampled = stack_transitions(*(sample[field] for field in (0, 1, 4, 2, 3)))
    assert set(map(bytes, sampled)) <= set(map(bytes, get_stored_transitions(standard)))


def decode_reward_machine(observations):
    edges = zip(
        *(observations[f"rm_{key}"].tolist() for key in ("edges", "literals", "rewards")),
        strict=True,
    )
    return RewardMachine(
        (*ends, tuple(decode_literal(number) for number in literals if number), reward)
        for ends, literals, reward in edges
        if ends[0] >= 0
    )


@pytest.mark.parametrize("is_native", [True, False])
def test_relabeled_episodes_succeed_when_replayed(is_native):
    """The task is unsolvable, so every reward comes from relabeling. Each episode is replayed."""
    keywords = {"problems": [LONG], "max_episode_steps": 8}
    shared = PLR(hindsight=0.25, screen=False, warm_up=10**6)
    if is_native:
        env = AtlasVecEnv(CurriculumWrapper(make_vector_env(8, **keywords), shared))
    else:
        env = make_dummy_vec_env(shared, 8, **keywords)
    buffer = fill_replay_buffer(env, 512, **get_hindsight_kwargs(relabeled=1))
    (ends,) = buffer.dones[: buffer.size(), 0].nonzero()
    assert len(ends) >= 10 and ends[-1] == buffer.size() - 1 and ends[0] >= 512

    single = gym.make(ENV_ID)
    for start, end in zip([512, *ends[:-1] + 1], ends, strict=True):
        observations = {key: array[start, 0] for key, array in buffer.observations.items()}
        single.reset(options={"problem": Problem(LEVEL, decode_reward_machine(observations))})
        for row in range(start, end + 1):
            observations, reward, terminated, *_ = single.step(buffer.actions[row].item())
            assert (reward, terminated) == (buffer.rewards[row], row == end)
            for key, array in observations.items():
                assert np.array_equal(np.ravel(array), buffer.next_observations[key][row].ravel())


def test_counterfactual_steps_come_from_every_other_live_state():
    envs = HindsightRelabel(make_vector_env(8, problems=[LONG], max_episode_steps=8), screen=False)
    buffer = fill_replay_buffer(
        AtlasVecEnv(envs), 512, **get_hindsight_kwargs(relabeled=0, counterfactual=1)
    )
    assert buffer.size() == 3 * 512
    states = buffer.observations["rm_state"][: buffer.size()].ravel()
    assert np.bincount(states).tolist() == [512, 0, 512, 512]


def test_dqn_with_hindsight_is_reproducible_and_resumes(tmp_path):
    def make_env():
        return AtlasVecEnv(HindsightRelabel(make_vector_env(8, problems=[LONG]), screen=False))

    settings = OFF_POLICY_KWARGS | get_hindsight_kwargs(relabeled=4, counterfactual=2)
    settings["policy_kwargs"] = {"features_extractor_class": GraphExtractor}
    model, duplicate = (
        DQN("MultiInputPolicy", make_env(), **settings).learn(256) for _ in range(2)
    )
    assert np.array_equal(
        model.policy.parameters_to_vector(), duplicate.policy.parameters_to_vector()
    )

    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = DQN.load(tmp_path / "model", make_env(), device="cpu")
    loaded.load_replay_buffer(tmp_path / "buffer")
    np.testing.assert_array_equal(
        get_stored_transitions(loaded.replay_buffer), get_stored_transitions(model.replay_buffer)
    )
    assert loaded.learn(256).replay_buffer.size() > model.replay_buffer.size() + 256

    standard = {"replay_buffer_class": None, "replay_buffer_kwargs": {}}
    without_buffer = DQN.load(tmp_path / "model", device="cpu", custom_objects=standard)
    assert np.array_equal(
        without_buffer.policy.parameters_to_vector(), duplicate.policy.parameters_to_vector()
    )


@pytest.mark.parametrize(
    ("wrap", "settings", "message"),
    [
        (AtlasVecEnv, get_hindsight_kwargs(), "in HindsightRelabel"),
        (lambda envs: AtlasVecEnv(Mutation(envs)), get_hindsight_kwargs(), "in HindsightRelabel"),
        (
            lambda e: VecFrameStack(AtlasVecEnv(HindsightRelabel(e)), 2),
            get_hindsight_kwargs(),
            "changes",
        ),
        (AtlasVecEnv, get_hindsight_kwargs(relabeled=-1), "relabeled must be"),
        (
            AtlasVecEnv,
            get_hindsight_kwargs() | {"optimize_memory_usage": True},
            "optimize_memory_usage",
        ),
    ],
)
def test_buffer_raises_for_invalid_settings_by_the_first_step(wrap, settings, message):
    with pytest.raises(ValueError, match=message):
        fill_replay_buffer(wrap(make_vector_env(observation="features")), 1, **settings)


def test_callback_and_buffer_work_with_subprocess_workers():
    script = """
        import gymnasium as gym
        from cases import ENV_ID
        from stable_baselines3 import DQN
        from stable_baselines3.common.vec_env import SubprocVecEnv

        from gym_atlas.wrappers import CurriculumWrapper, SharedCurriculum
        from gym_atlas.wrappers.adapters.sb3 import CurriculumCallback, HindsightReplayBuffer
        from gym_atlas.wrappers.curricula import PLR

        with SharedCurriculum(PLR(score="max_mc", hindsight=0.25, screen=False)) as shared:
            keywords = {"observation": "features", "max_episode_steps": 4}
            make = lambda: CurriculumWrapper(gym.make(ENV_ID, **keywords), shared)
            envs = SubprocVecEnv([make] * 2, "fork")
            buffer = {"replay_buffer_class": HindsightReplayBuffer, "buffer_size": 5000}
            buffer["replay_buffer_kwargs"] = {"counterfactual": 8}
            model = DQN("MlpPolicy", envs, seed=0, **buffer).learn(80, CurriculumCallback())
            envs.close()
            print(shared.stats()["episodes"] == model._episode_num, model.replay_buffer.size() > 80)
    """
    assert run_python(script) == "True True"


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_the_extractor_trains_saves_and_loads(algorithm, tmp_path):
    policy = "MultiInputPolicy" if algorithm is PPO else "MultiInputLstmPolicy"
    env = AtlasVecEnv(Mutation(make_vector_env(view_size=7, task_kind="dag")))
    extractor = {"features_extractor_class": GraphExtractor}
    extractor["features_extractor_kwargs"] = {"features_dim": 16, "width": 8}
    model = algorithm(policy, env, policy_kwargs=extractor, **ON_POLICY_KWARGS)
    before = copy.deepcopy(model.policy.features_extractor.state_dict())
    after = model.learn(64).policy.features_extractor.state_dict()
    assert [name for name in before if torch.equal(before[name], after[name])] == []

    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model", device="cpu")
    observations = obs_as_tensor(env.reset(), "cpu")
    features = [agent.policy.extract_features(observations) for agent in (model, loaded)]
    assert features[0].any() and torch.equal(*features)


def test_extractor_inverts_sb3_preprocessing_and_ignores_padding():
    extractor, outputs = GraphExtractor(make_vector_env().single_observation_space), []
    for limits in ({}, {"max_states": 20, "max_edges": 31, "max_literals": 5}):
        env = AtlasVecEnv(
            make_vector_env(16, problems=[EASY, LONG], max_episode_steps=50, **limits)
        )
        env.seed(0)
        env.reset()
        observations = obs_as_tensor(take_random_steps(env, 30)[-1][0], "cpu")
        assert len(observations["rm_state"].unique()) > 1
        outputs.append(extractor.encoder(observations))
        buffer_format = observations | {"rm_state": observations["rm_state"][:, None]}
        for batch in (observations, buffer_format):
            outputs.append(extractor(preprocess_obs(batch, env.observation_space)))
    for output in outputs:
        torch.testing.assert_close(output, outputs[0])


def test_extractor_raises_for_unsupported_observation_spaces():
    with pytest.raises(ValueError, match="Dict observation"):
        GraphExtractor(make_vector_env(observation="features").single_observation_space)
    stacked = gym.wrappers.FrameStackObservation(gym.make(ENV_ID), 2)
    with pytest.raises(ValueError, match="as the environment gives it"):
        GraphExtractor(stacked.observation_space)


def test_as_policy_keeps_the_recurrent_hidden_state():
    env = AtlasVecEnv(Mutation(make_vector_env(observation="features", problems=[EASY, LONG])))
    model = RecurrentPPO("MlpLstmPolicy", env, **ON_POLICY_KWARGS)
    with torch.no_grad():  # so that the hidden state determines the action
        for weights in model.policy.lstm_actor.parameters():
            weights *= 10
    policy, observations, hidden_state = as_policy(model, deterministic=True), env.reset(), None
    starts, matches_stateless = np.ones(4, np.bool_), []
    for _ in range(20):
        actions, hidden_state = model.predict(
            observations, hidden_state, starts, deterministic=True
        )
        assert np.array_equal(policy(observations, starts), actions)
        matches_stateless.append(
            np.array_equal(model.predict(observations, deterministic=True)[0], actions)
        )
        observations, _, starts, _ = env.step(actions)
    assert not all(matches_stateless)

    keywords = {"observation": "features", "max_episode_steps": 6}
    result = evaluate(as_policy(model), [EASY, LONG], episodes=20, **keywords)
    assert result.problems["0"] > result.problems["1"] == 0
    before = env.vector.stats()["episodes"]
    env.env_method("scout", as_policy(model), 10)
    assert env.vector.stats()["episodes"] == before + 10
