"""Run directories, checkpoints, interrupts and step limits in training."""

import gc
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from gym_atlas import Level, Problem, RewardMachine, save_problems
from gym_atlas.baselines.checkpoints import CHECKPOINT_FORMAT
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.config_files import load_config
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo.update import PPO
from gym_atlas.baselines.training import loop as training
from gym_atlas.baselines.training import monitor
from gym_atlas.baselines.training.logs import read_rows
from gym_atlas.baselines.training.loop import resume, train
from gym_atlas.baselines.training.run_directories import LOCK_FILE, claim_new_directory
from gym_atlas.baselines.training.trainer import Trainer, compile_kernels
from gym_atlas.storage.archives import load_arrays, save_arrays


def save_corridor(path, length):
    wall = "# " * (length + 4)
    level = Level.parse(f"{wall}\n# > {'. ' * length}or #\n{wall}")
    save_problems([Problem(level, RewardMachine.chain("front_ball"))], path)
    return str(path)


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "compile_kernels", lambda config: None)
    return TrainConfig(
        out=tmp_path / "run",
        steps=16,
        envs=2,
        rollout_steps=4,
        curriculum="none",
        agent=AgentConfig(width=4, head_width=4, memory=2, chart=True),
        evaluate_on=save_corridor(tmp_path / "near.npz", 0),
        evaluations=2,
    )


def test_simultaneous_runs_get_distinct_directories(config, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "runs/same-second")

    def claim_directory(_):
        with claim_new_directory(None) as directory:
            return directory

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim_directory, range(16)))) == 16


def test_claimed_directory_is_rejected_while_still_empty(config):
    with claim_new_directory(config.out), pytest.raises(ValueError, match="in use"):
        train(config)
    assert [path.name for path in config.out.iterdir()] == [LOCK_FILE]


def test_another_process_blocks_resume_until_it_is_killed(config):
    train(config)
    script = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): input('locked\\n')"
    command = [sys.executable, "-c", script, config.out / LOCK_FILE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(ValueError, match="in use"):
            resume(config.out)
        process.kill()
    resume(config.out)


def test_running_job_blocks_resume(config, monkeypatch):
    def resume_concurrently(_):
        with pytest.raises(ValueError, match="in use"):
            resume(config.out)
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "compile_kernels", resume_concurrently)
    for start in (lambda: train(config), lambda: resume(config.out)):
        with pytest.raises(KeyboardInterrupt):
            start()


def test_resume_restores_config_subclass(config):
    calls = []

    @dataclass(frozen=True)
    class CustomConfig(TrainConfig):
        sizes: tuple[int, ...] = ()

        def make_envs(self):
            calls.append(self.sizes)
            return super().make_envs()

    train(CustomConfig(**vars(config), sizes=(1, 2)))
    resume(config.out)
    assert calls == [(1, 2), (1, 2)]
    with pytest.raises(ValueError, match=r"subclass .*CustomConfig"):
        load_config(config.out / "config.json")
    del CustomConfig
    gc.collect()
    with pytest.raises(ValueError, match=r"CustomConfig, which has 0 definitions"):
        resume(config.out)


def test_warm_up_uses_the_real_step_limit(config):
    settings = {"problems": save_corridor(Path("far.npz"), 40), "solvable_only": True}
    compile_kernels(replace(config, max_episode_steps=48, env_settings=json.dumps(settings)))


def test_evaluation_allows_training_step_limit(config, monkeypatch):
    limits, evaluate = [], monitor.evaluate

    def record_limit(*arguments, **keywords):
        limits.append(keywords["max_episode_steps"])
        return evaluate(*arguments, **keywords)

    monkeypatch.setattr(monitor, "evaluate", record_limit)
    train(replace(config, env_settings='{"max_episode_steps": 700}'))
    assert limits == [700, 700]
    assert json.loads((config.out / "config.json").read_text())["max_episode_steps"] == 700


def test_interrupted_round_cannot_be_saved(config, monkeypatch):
    trainer = Trainer(config)
    monkeypatch.setattr(PPO, "update", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        trainer.run_iteration()
    with pytest.raises(RuntimeError, match="interrupted"):
        trainer.state()


@pytest.mark.parametrize("write_index", [0, 1, 2])
def test_interrupt_during_save_raises_and_run_resumes(config, monkeypatch, write_index):
    save_state, indices = training.save_state, iter(range(9))

    def save_and_interrupt(*arguments):
        save_state(*arguments)
        if next(indices) == write_index:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(training, "save_state", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(config)
    resume(config.out)
    assert [row["steps"] for row in read_rows(config.out / "progress.csv")] == [8, 16]


def test_edited_checkpoint_is_rejected(config):
    train(config)
    path = config.out / "checkpoint.npz"
    arrays, _ = load_arrays(path, *CHECKPOINT_FORMAT)
    values = {
        "steps": -1,
        "seconds": np.nan,
        "agent/outputs.bias": np.inf,
        "ppo/adam/0/exp_avg_sq": -1,
        "collector/machines/rm_edges": 7,
        "collector/machines/rm_literals": 5000,
        "collector/decision/actions": 6,
        "collector/decision/percepts/tiles": 255,
        "collector/decision/percepts/state": 99,
        "collector/actor/trail/last_action": 7,
        "collector/actor/trail/visited_at": 10**6,
        "collector/actor/chart/cells": 255,
    }
    edits = [{name: np.full_like(arrays[name], value)} for name, value in values.items()]
    prefixes = "collector/", "ppo/adam/0/exp", "ppo/muon/0/"
    edits += [{name: arrays[name][1:]} for name in arrays if name.startswith(prefixes)]
    for edit in edits:
        save_arrays(path, *CHECKPOINT_FORMAT, arrays | edit, {})
        with pytest.raises(ValueError, match=r"checkpoint\.npz: "):
            resume(config.out)
            pytest.fail(f"accepted an edit of {list(edit)}")
