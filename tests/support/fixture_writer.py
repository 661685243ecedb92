"""Defines and generates the files in `fixtures/`.

`python tests/support/fixture_writer.py` writes the missing ones. Never regenerate a file: later
releases must load it unchanged. A new version of a format gets a new directory.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
from cases import ENV_ID, FETCH

import gym_atlas
from gym_atlas import Level, Problem, RewardMachine, save_problems
from gym_atlas.baselines import checkpoints
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.cave import sets as caves
from gym_atlas.distributions import Gaussian
from gym_atlas.key_lock import Layout, Subgoal
from gym_atlas.storage.states import save_state
from gym_atlas.wrappers import (
    AtlasSpace,
    ContextSpace,
    Episodes,
    HindsightRelabel,
    LevelReplay,
    Mutation,
    Recorder,
    SeedSpace,
    curricula,
)
from gym_atlas.wrappers.spaces import KeyLockSpace

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMATS_DIRECTORY = FIXTURES / "formats-v1"
SETTINGS_DIRECTORY = FIXTURES / "space-settings-v1"  # curricula that store their space's settings
METRICS_PATH = FORMATS_DIRECTORY / "figures.json"  # each object's metrics when it was saved
BATCH_SIZE = 8

LEVEL = Level.parse("""
    ## ## ## ## ## ##
    ## .. og +r .. ##
    ## xr vb ## -y ##
    ## sy .. kp .. ##
    ## ## ## ## ## ##
    pocket: kr""")
TASK = RewardMachine(
    [
        (0, 2, ["front_ball_green", "-carrying_key"], 0.25),
        (2, 1, ["next_ball_square"], 3),
        (2, 2, [], -0.5),
    ]
)
PROBLEMS = {"fetch": FETCH, "rich/é": Problem(LEVEL, TASK)}
CONFIG = TrainConfig(
    seed=3,
    env_settings='{"rooms": [1, 2]}',
    curriculum_settings='{"capacity": 4}',
    agent=AgentConfig(width=4, chart=True),
)
LAYOUTS = [Layout(("AK", "OL"), (Subgoal(0, 1, True, 5.0),)), Layout.parse("A.KL")]


def create_context_space():
    initial, target = Gaussian([1, 0], np.eye(2)), Gaussian([3, 1], np.eye(2) / 4)
    return ContextSpace([0, -2], [4, 2], initial=initial, target=target, names=["gap", "wind"])


def create_staged_curriculum():
    stages = [curricula.Stage(LAYOUTS[:1], steps=100), curricula.Stage(LAYOUTS)]
    return curricula.Staged(stages, KeyLockSpace())


def create_dred(**settings):
    return curricula.DRED(AtlasSpace(), originals=PROBLEMS, capacity=4, steps=1000, **settings)


_SMALL_BUFFER_KWARGS = {"capacity": 4, "warm_up": 4}
_SEARCH_KWARGS = {"fit_every": 8, "min_steps": 0}
CURRICULA = {
    "PLR": lambda: curricula.PLR(SeedSpace(), **_SMALL_BUFFER_KWARGS),
    "ACCEL": lambda: curricula.ACCEL(
        AtlasSpace(), hindsight=0.25, recent_episodes=4, **_SMALL_BUFFER_KWARGS
    ),
    "SFL": lambda: curricula.SFL(AtlasSpace(), capacity=2, candidates=5, trials=2),
    "DRED": lambda: create_dred(vae_updates=1, screen=False),
    "DRED-edits": lambda: create_dred(generator="edits"),
    "DomainRandomisation": lambda: curricula.DomainRandomisation(SeedSpace()),
    "Staged": create_staged_curriculum,
    "TargetSampling": lambda: curricula.TargetSampling(create_context_space()),
    "SPDL": lambda: curricula.SPDL(create_context_space(), threshold=0.3, episodes=14),
    "RACGEN": lambda: curricula.RACGEN(
        create_context_space(), threshold=0.3, episodes=7, auxiliary_episodes=7
    ),
    "CEM": lambda: curricula.CEM(create_context_space(), episodes=7, auxiliary_episodes=7),
    "CURROT": lambda: curricula.CURROT(
        create_context_space(), threshold=0.3, particles=8, episodes=9, min_steps=0
    ),
    "ALPGMM": lambda: curricula.ALPGMM(create_context_space(), components=2, **_SEARCH_KWARGS),
    "GoalGAN": lambda: curricula.GoalGAN(
        create_context_space(), iterations=1, pretraining=1, **_SEARCH_KWARGS
    ),
    "VDS": lambda: curricula.VDS(
        create_context_space(), members=2, width=4, candidates=8, iterations=1
    ),
    "Recorder": lambda: Recorder(
        curricula.PLR(create_context_space(), **_SMALL_BUFFER_KWARGS), label="PLR, é", capacity=16
    ),
}


def report_episodes(curriculum):
    """Report a batch of episodes to `curriculum`, of which every third is a success."""
    draws, successes = curriculum.sample(BATCH_SIZE), np.arange(BATCH_SIZE) % 3 == 0
    steps = np.random.default_rng(0).integers(6, size=(BATCH_SIZE, 9), dtype=np.uint8)
    arrays = {"actions": steps, "rewards": 0.0 * steps, "values": steps / 8}
    curriculum.update(Episodes(draws, successes, np.full(BATCH_SIZE, 9), successes, **arrays))
    if isinstance(curriculum, curricula.VDS):
        observations, actions = draws.problems, steps[:, 0]
        rollout = curricula.Rollout(
            observations, actions, successes, observations, successes, ~successes
        )
        curriculum.learn(rollout, lambda rows: np.zeros(len(rows), int), gym.spaces.Discrete(6))


def create_vector_run():
    envs = gym.make_vec(ENV_ID, 2, max_episode_steps=8)
    return HindsightRelabel(
        Mutation(envs, score="l1_value_loss", recent_episodes=4, **_SMALL_BUFFER_KWARGS)
    )


def create_team_run():
    return LevelReplay(
        gym_atlas.parallel_env(num_agents=2, max_episode_steps=8), **_SMALL_BUFFER_KWARGS
    )


def create_pool_curriculum(**keywords):
    return LevelReplay(
        gym.make(ENV_ID, problems=PROBLEMS, **keywords), **_SMALL_BUFFER_KWARGS
    ).curriculum


def create_seed_curriculum(**keywords):
    env = gym.make("FrozenLake-v1", map_name="8x8", **keywords)
    return LevelReplay(env, space=SeedSpace([3, 5, 8]), **_SMALL_BUFFER_KWARGS).curriculum


ATTACHED_CURRICULA = {"pool": create_pool_curriculum, "seeds": create_seed_curriculum}
RUNS = {"curriculum-run": create_vector_run, "team-run": create_team_run}


def advance_env(env, steps):
    """Take `steps` random steps, and return the last observations."""
    for actions in np.random.default_rng(0).integers(6, size=(steps, 2)):
        if hasattr(env, "agents"):
            if not env.agents:
                env.reset()
            observations = env.step(dict(zip(env.agents, actions, strict=True)))[0]
        else:
            observations = env.step(actions)[0]
    return observations


def encode_views(observations):
    """Return the two images of a run's environments or agents, in hexadecimal."""
    is_team = "image" not in observations
    images = (
        [observation["image"] for observation in observations.values()]
        if is_team
        else observations["image"]
    )
    return [image.tobytes().hex() for image in images]


def _make_compressible(state):
    """Fill a network's large arrays with repeats of their first values, so that they compress."""
    if isinstance(state, dict):
        return {name: _make_compressible(subtree) for name, subtree in state.items()}
    if isinstance(state, np.ndarray) and state.dtype == np.float32 and state.size > 200:
        rows = state[:, None] if state.shape[0] == 3 else [state]  # weights, and Adam's moments
        return np.stack([np.resize(row.flat[:7], row.size) for row in rows]).reshape(state.shape)
    return state


def _create_trained_curriculum(name):
    curriculum = CURRICULA[name]()
    curriculum.seed(0)
    for _ in range(5):
        report_episodes(curriculum)
    curriculum.restore(_convert_leaves_to_arrays(_make_compressible(curriculum.state())))
    return curriculum


def _convert_leaves_to_arrays(state):
    return {
        k: _convert_leaves_to_arrays(v) if isinstance(v, dict) else np.asarray(v)
        for k, v in state.items()
    }


def _write_training_run(directory):
    """Write a run that, unlike `run-v1`, has `chart=True`. It stops after 3 of 4 iterations."""
    agent = AgentConfig(width=4, head_width=4, memory=2, chart=True)
    sizes = {"steps": 64, "envs": 2, "rollout_steps": 8, "max_episode_steps": 8}
    settings = {
        "curriculum_settings": json.dumps(_SMALL_BUFFER_KWARGS),
        "evaluate_on": "challenge/choice",
    }
    trainer = Trainer(TrainConfig(agent=agent, evaluations=1, **sizes, **settings))
    for _ in range(3):
        trainer.run_iteration()
    state = trainer.state()
    state |= {name: _make_compressible(state[name]) for name in ("agent", "ppo")}
    trainer = Trainer.restored(_convert_leaves_to_arrays(state))
    checkpoints.save_agent(trainer.agent, directory / "agent.npz")
    save_state(directory / "checkpoint.npz", *checkpoints.CHECKPOINT_FORMAT, trainer.state())


def write_missing_fixtures():
    metrics = json.loads(METRICS_PATH.read_text()) if METRICS_PATH.exists() else {}
    for name in CURRICULA:
        if not (path := FORMATS_DIRECTORY / "curricula" / f"{name}.npz").exists():
            (curriculum := _create_trained_curriculum(name)).save(path)
            metrics[name] = curriculum.stats()
    for name, create in ATTACHED_CURRICULA.items():
        if not (path := SETTINGS_DIRECTORY / f"{name}.npz").exists():
            (curriculum := create()).seed(0)
            report_episodes(curriculum)
            curriculum.save(path)
    for name, make in RUNS.items():
        if not (path := FORMATS_DIRECTORY / f"{name}.npz").exists():
            (env := make()).reset(seed=0)
            advance_env(env, 30)
            env.report_values(np.full((30, 2), 0.5))
            advance_env(env, 7)  # some episodes now await their values, and others are in progress
            env.save(path)
            metrics[name] = {"stats": env.stats(), "views": encode_views(advance_env(env, 1))}

    def write_context_record(_):
        recorder = _create_trained_curriculum("Recorder")
        recorder.add_evaluation([[1, 0.5], [3, -1]], [0.25, 2], [0, 1])
        recorder.record().save(FORMATS_DIRECTORY)

    for name, write in {
        "level.yaml": LEVEL.save,
        "task.yaml": TASK.save,
        "problem-set.npz": lambda path: save_problems(PROBLEMS, path),
        "cave-edge-v1.npz": lambda path: save_problems(caves.build_cave_set("edge", 2), path),
        "level-vae.npz": lambda path: _create_trained_curriculum("DRED").vae.save(path),
        "contexts.npz": write_context_record,
        "run": _write_training_run,
        "config.json": lambda path: path.write_text(CONFIG.to_json()),
    }.items():
        if not (FORMATS_DIRECTORY / name).exists():
            write(FORMATS_DIRECTORY / name)
    lines = (f"{json.dumps(name)}: {json.dumps(values)}" for name, values in metrics.items())
    METRICS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_missing_fixtures()
