"""Training, evaluation and their commands."""

import json
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems
from gym_atlas.baselines.actor import Actor, Policy
from gym_atlas.baselines.checkpoints import load_agent
from gym_atlas.baselines.cli import entry_point
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.evaluation import compute_interquartile_mean, evaluate
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.presets import PRESETS
from gym_atlas.baselines.training.logs import read_rows
from gym_atlas.baselines.training.loop import resume, train
from gym_atlas.baselines.training.trainer import Trainer

NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
RUN_V1 = Path(__file__).parents[2] / "fixtures" / "run-v1"  # stopped halfway, at 512 steps


def create_corridor(length, literal="front_ball"):
    rows = ["## " * (length + 4), "## >. " + ".. " * length + "or ## ", "## " * (length + 4)]
    return Problem(Level.parse("\n".join(rows)), RewardMachine.chain(literal))


@pytest.fixture
def tiny_config(tmp_path):
    save_problems(
        {"near": create_corridor(1), "far": create_corridor(3)}, tmp_path / "corridors.npz"
    )
    return TrainConfig(
        out=tmp_path / "run",
        steps=12 * 16 * 16,
        curriculum="hindsight",
        curriculum_settings='{"score": "max_mc", "warm_up": 16}',
        max_episode_steps=20,
        envs=16,
        rollout_steps=16,
        agent=AgentConfig(width=32, head_width=16, memory=8, chart=True),
        threads=1,
        evaluate_on=str(tmp_path / "corridors.npz"),
        evaluations=3,
    )


def test_solve_rates_match_known_success_probabilities():
    rng = np.random.default_rng(0)
    problems = {f"{steps}": create_corridor(steps) for steps in (1, 2, 3, 4)}

    def sample_forward_or_noop(observations, is_first):
        return np.where(rng.random(len(is_first)) < 0.5, 2, 4)

    result = evaluate(sample_forward_or_noop, problems, 3000, cvar=0.25, max_episode_steps=3)
    probabilities = [7 / 8, 4 / 8, 1 / 8, 0]  # of at least 1, 2, 3 and 4 forward actions in 3 steps
    assert result.problems == pytest.approx(
        dict(zip(problems, probabilities, strict=True)), abs=0.03
    )
    assert (result.mean, result.iqm, result.cvar) == pytest.approx((3 / 8, 5 / 16, 0), abs=0.02)
    assert result.mean_interval[0] < result.mean < result.mean_interval[1]


def test_interquartile_mean_drops_a_quarter_at_each_end():
    assert compute_interquartile_mean(np.array([9, 0, 1, 2, 3, 4, -9, 0])) == 1.5
    assert compute_interquartile_mean(np.array([0.3])) == 0.3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_CUDA)])
def test_training_improves_solve_rate(device):
    settings = {"env_settings": '{"rooms": 1, "task_length": 1}', "max_episode_steps": 32}
    trainer = Trainer(
        TrainConfig(steps=250_000, envs=256, rollout_steps=16, device=device, **settings)
    )
    envs = trainer.config.make_envs().unwrapped
    envs.reset(seed=1)
    before = evaluate(Policy(trainer.agent), envs.problems, 1, max_episode_steps=32).mean
    while trainer.progress < 1:
        trainer.run_iteration()
    after = evaluate(Policy(trainer.agent), envs.problems, 1, max_episode_steps=32).mean
    assert after > before + 0.3


@pytest.mark.parametrize("stop", ["interrupt", "crash"])
def test_resumed_run_equals_uninterrupted_run(stop, tiny_config, tmp_path, monkeypatch):
    uninterrupted = replace(tiny_config, out=tmp_path / "whole")
    expected, run_iteration = train(uninterrupted).state_dict(), Trainer.run_iteration

    def run_iteration_and_stop(trainer):
        if trainer.steps == 6 * 16 * 16:
            if stop == "crash":
                raise KeyboardInterrupt  # bypasses the signal handler, so nothing is saved
            os.kill(os.getpid(), signal.SIGINT)
        return run_iteration(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_iteration", run_iteration_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train(tiny_config)
    for agent in (resume(tiny_config.out), load_agent(tiny_config.out)):
        torch.testing.assert_close(agent.state_dict(), expected, atol=0, rtol=0)
    for log, column in [("progress.csv", "value_loss"), ("evaluations.csv", "curriculum/score")]:
        actual, expected_column = (
            [row[column] for row in read_rows(run.out / log)]
            for run in (tiny_config, uninterrupted)
        )
        assert actual == expected_column
        assert len(actual) == (12 if log == "progress.csv" else 3)


def test_v1_agent_reproduces_its_values(float32):
    problem = load_problems("challenge")["unlocking/latch"]
    envs, actor = (
        gym.make_vec("Atlas-MultiRoom-v0", 1, problems=[problem]),
        Actor(load_agent(RUN_V1), 1),
    )
    observations, _ = envs.reset()
    for step, value in enumerate([0.003688, 0.003332, 0.003531, 0.002705, 0.002897, 0.002782]):
        output = actor.select_actions(observations, np.array([step == 0]))
        assert output.values.item() == pytest.approx(value, abs=1e-6)
        observations, *_ = envs.step(output.actions.numpy())


def test_v1_run_resumes_and_its_log_gains_columns(tmp_path):
    run = shutil.copytree(RUN_V1, tmp_path / "run")
    (run / "evaluations.csv").write_text("steps,seconds,solve_rate\n256,1,0.25\n")
    resume(run)
    assert [row["steps"] for row in read_rows(run / "progress.csv")] == [*range(576, 1025, 64)]
    old, new = read_rows(run / "evaluations.csv")
    assert (old["solve_rate"], new["steps"], new["curriculum/size"]) == (0.25, 1024, 16)
    assert np.isnan(old["curriculum/size"])


def test_options_override_preset_and_saved_agent_loads(tiny_config):
    options = ["--steps", "64", "--envs", "4", "--rollout-steps", "8", "--memory", "16"]
    options += ["--evaluate-on", tiny_config.evaluate_on, "--evaluations", "1"]
    options += ["--env-settings", json.dumps({"problems": tiny_config.evaluate_on})]
    entry_point.main(["train", "--out", str(tiny_config.out), *options, "--preset", "paper"])
    config, paper = (
        TrainConfig.from_json((tiny_config.out / "config.json").read_text()),
        PRESETS["paper"],
    )
    # The sampler is reset to its default, since fixed problems do not use one.
    assert (config.ppo, config.sampler, config.envs) == (paper.ppo, "reachable", 4)
    assert load_agent(tiny_config.out).config == replace(paper.agent, memory=16)
    assert set(load_problems(tiny_config.out / "samples/64.npz").values()) <= {
        create_corridor(1),
        create_corridor(3),
    }


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        (["--curriculum-settings", '{"replay": 0.5}'], {"score": "fading_regret", "replay": 0.5}),
        (["--curriculum", "none"], {"score": None}),
    ],
)
def test_preset_curriculum_settings_apply_only_to_its_curriculum(options, settings, monkeypatch):
    configs = []
    monkeypatch.setattr("gym_atlas.baselines.training.loop.train", configs.append)
    entry_point.main(["train", "--preset", "long", *options])
    actual_settings = configs[0].curriculum_settings
    assert {name: actual_settings.get(name) for name in settings} == settings


def test_run_resumes_from_another_working_directory(tiny_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {"evaluate_on": "corridors.npz", "env_settings": '{"problems": "corridors.npz"}'}
    expected = train(replace(tiny_config, steps=256, **paths)).state_dict()
    monkeypatch.chdir(tiny_config.out)
    torch.testing.assert_close(resume(".").state_dict(), expected)


def test_existing_run_is_never_overwritten(tiny_config):
    tiny_config.out.mkdir()
    (tiny_config.out / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not empty"):
        train(tiny_config)
    assert [path.name for path in tiny_config.out.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--envs", "0"], "envs must be"),
        (["--device", "abacus"], "abacus"),
        (["--curriculum-settings", "{score}"], "JSON object"),
        (["--env-settings", '{"room": 1}'], "did you mean 'rooms'"),
        (["--evaluate-on", "nowhere"], "nowhere"),
        (["--minibatches", "0"], "minibatches"),
        (["--memory", "0"], "memory"),
        (["--resume", "elsewhere"], "takes only"),
        (["--env-settings", '{"autoreset_mode": "same_step"}'], "the trainer sets it"),
        (["--curriculum", "sfl", "--curriculum-settings", '{"size": 1}'], "size"),
    ],
)
def test_invalid_option_is_reported_before_directory_is_created(
    arguments, message, tmp_path, capsys
):
    with pytest.raises(SystemExit) as exit_info:
        entry_point.main(["train", "--out", str(tmp_path / "run"), *arguments])
    assert message in str(exit_info.value) + capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_train_eval_and_report_commands(tiny_config, tmp_path, capsys):
    run, problems = str(tmp_path / "$x^{$ run"), ["--problems", tiny_config.evaluate_on]
    options = ["--minutes", "0.01", "--envs", "16", "--evaluate-on", tiny_config.evaluate_on]
    entry_point.main(["train", "--out", run, "--seed", "3", *options])
    capsys.readouterr()
    entry_point.main(["eval", run, *problems, "--json", "--gif", str(tmp_path / "agent.gif")])
    result = json.loads(capsys.readouterr().out)
    assert result["problems"].keys() == {"near", "far"}
    assert result["mean"] == pytest.approx(np.mean(list(result["problems"].values())))
    with Image.open(tmp_path / "agent.gif") as gif:
        assert gif.n_frames > 1

    entry_point.main(["report", run, run, *problems])
    files = capsys.readouterr().out.splitlines()
    assert len(files) == 5
    for file in files:
        with Image.open(file) as picture:
            assert np.asarray(picture).std() > 0


def test_load_agent_names_truncated_file(tiny_config):
    train(tiny_config)
    file = tiny_config.out / "agent.npz"
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"agent\.npz: truncated"):
        load_agent(tiny_config.out)


def test_bundled_agent_solves_validation_suite():
    problems = list(load_problems("validation").values())[:200]
    assert evaluate(Policy(load_agent()), problems, 1).mean > 0.9
