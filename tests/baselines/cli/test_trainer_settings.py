"""Every training setting takes effect or raises, and the effective values are recorded."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from gym_atlas.baselines.cli import entry_point
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.config_files import load_config
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo.update import estimate_advantages, evaluate_rollout
from gym_atlas.baselines.presets import PRESETS
from gym_atlas.baselines.training.trainer import Trainer


@pytest.fixture
def parse_options(monkeypatch, tmp_path):
    def parse(*options, file=None):
        configs = []
        monkeypatch.setattr("gym_atlas.baselines.training.loop.train", configs.append)
        if file is not None:
            (tmp_path / "run.yaml").write_text(file)
            options += ("--config", str(tmp_path / "run.yaml"))
        entry_point.main(["train", *options])
        configs[0].check_conflicts()
        return configs[0]

    return parse


def test_env_option_overrides_preset_rooms(parse_options):
    config = parse_options("--preset", "long", "--env", "Atlas-OneRoom-v0", "--curriculum", "none")
    envs = replace(config, envs=32).make_envs()
    envs.reset(seed=0)
    assert {problem.level.width for problem in envs.unwrapped.problems} == {7}
    assert envs.unwrapped.config.task_kind == "mixed"


def test_preset_file_and_options_merge_by_key(parse_options):
    file = "preset: long\nenv_settings: {rooms: 2, view_size: 3}\ncurriculum_settings: {replay: .1}"
    options = "--env-settings", '{"view_size": 7}', "--curriculum-settings", '{"capacity": 9}'
    config = parse_options(*options, "--no-chart", file=file)
    assert config.settings("env_settings") == {"rooms": 2, "task_kind": "mixed", "view_size": 7}
    expected = PRESETS["long"].settings("curriculum_settings") | {"replay": 0.1, "capacity": 9}
    assert (config.settings("curriculum_settings"), config.agent.chart) == (expected, False)


@pytest.mark.parametrize(
    ("options", "file"),
    [
        (["--env-settings", '{"reward": "final"}', "--reward", "potential"], None),
        (["--env-settings", '{"reward": "potential"}'], "reward: final"),
        (["--reward", "potential"], "env_settings: {reward: edge, edge_bonus: 0.5}"),
        ([], "reward: final\nenv_settings: {reward: potential}"),
    ],
)
def test_effective_reward_is_recorded(parse_options, options, file):
    saved = json.loads(parse_options(*options, file=file).to_json())
    assert (saved["reward"], saved["env_settings"]) == ("potential", "{}")


@pytest.mark.parametrize("preset", ["long", "paper"])
@pytest.mark.parametrize(
    "options", [["--env", "Atlas-Cave-v0"], ["--env-settings", '{"problems": "challenge"}']]
)
def test_fixed_problems_drop_preset_sampler(parse_options, preset, options):
    config = parse_options("--preset", preset, *options)
    assert config.sampler == "reachable" and "rooms" not in config.settings("env_settings")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--resume", "run", "--minutes", "5", "--seed=0"], "got --minutes, --seed"),
        (["--resume", "run", "--preset", "default"], "got --preset"),
        (["--minutes", "1", "--steps", "64"], "only one"),
        (["--env", "Atlas-Cave-v0", "--sampler", "task"], "sampler has an effect only"),
        (["--env", "Atlas-OneRoom-v0", "--env-settings", '{"rooms": 4}'], "rooms must be 1"),
        (["--curriculum-settings", '{"seed": 1}'], "cannot have 'seed'"),
    ],
)
def test_option_without_effect_raises(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        entry_point.main(["train", *options])
    assert not list(Path().iterdir())


def test_report_rejects_evaluation_options_for_context_runs(tmp_path):
    (tmp_path / "contexts.npz").touch()
    with pytest.raises(SystemExit, match="do not apply"):
        entry_point.main(["report", str(tmp_path), "--episodes", "10"])


@pytest.mark.parametrize(
    "line",
    [
        "env_settings: {room: 1}",
        "env_settings: {view_size: 4, problems: absent.npz}",
        "env_settings: {reward: most}",
        "curriculum_settings: {repaly: 1}",
    ],
)
def test_load_config_validates_keywords(line, tmp_path):
    (tmp_path / "run.yaml").write_text(f"device: cuda\n{line}")
    with pytest.raises(ValueError, match=r"run\.yaml, line 2: "):
        load_config(tmp_path / "run.yaml")


def test_paper_preset_has_the_published_loss_and_optimiser(float32):
    agent = AgentConfig(network="paper", width=4, head_width=4, memory=4, graph_width=4)
    curriculum = {"curriculum": "none", "curriculum_settings": "{}"}
    trainer = Trainer(
        replace(PRESETS["paper"], envs=4, max_episode_steps=3, agent=agent, **curriculum)
    )
    adam, config = trainer.ppo.optimisers["adam"].defaults, trainer.config.ppo
    assert (adam["betas"], adam["eps"], adam["lr"]) == ((0.9, 0.999), 1e-5, 5e-5)

    rollout = trainer.collector.collect_rollout(8)
    rollout = rollout._replace(values=torch.linspace(-1, 1, 36).view(9, 4))
    advantages = estimate_advantages(rollout, 0.99, 0.9, config.bootstrap_truncated)
    is_truncated, old_values = rollout.ended & ~rollout.terminated, rollout.values[:-1]
    assert is_truncated.any()
    torch.testing.assert_close(
        advantages[is_truncated], (rollout.rewards - old_values)[is_truncated]
    )

    _, values = evaluate_rollout(trainer.agent, rollout.machines, rollout.inputs, rollout.memory)
    targets, clipped = advantages + old_values, values.clamp(old_values - 0.2, old_values + 0.2)
    errors = torch.maximum((values - targets) ** 2, (clipped - targets) ** 2)
    trainer.ppo.config = replace(config, epochs=1, minibatches=1)
    loss = config.value_weight * trainer.ppo.update(rollout, 1)["value_loss"]
    assert loss == pytest.approx(0.25 * errors[rollout.is_trained_on].mean().item(), rel=1e-4)


def test_released_config_keeps_its_loss_and_optimiser():
    path = Path(__file__).parents[2] / "fixtures" / "formats-v1" / "config.json"
    ppo = TrainConfig.from_json(path.read_text()).ppo
    assert (ppo.clip_value_loss, ppo.bootstrap_truncated) == (False, True)
    assert (ppo.adam_beta2, ppo.adam_epsilon) == (0.99, 1e-6)


def test_unused_curriculum_settings_raise_unless_they_are_inherited(parse_options):
    with pytest.raises(ValueError, match="max_rooms has no effect without mutation"):
        parse_options("--curriculum", "replay", "--curriculum-settings", '{"max_rooms": 2}')
    config = parse_options("--preset", "long", "--curriculum-settings", '{"mutation": 0}')
    assert config.settings("curriculum_settings").keys().isdisjoint(["edits", "edits_per_child"])


def test_saved_config_drops_settings_that_the_run_ignored(parse_options):
    saved = TrainConfig(
        curriculum="replay",
        curriculum_settings='{"max_rooms": 2, "capacity": 9, "seed": 1}',
        env_settings='{"problems": "challenge/choice", "rooms": 2}',
    )
    with pytest.raises(ValueError, match="rooms has an effect only"):
        parse_options(file=saved.to_json())
    released_fields = json.loads(saved.to_json())
    del released_fields["ppo"]["clip_value_loss"]
    config = parse_options(file=json.dumps(released_fields))
    assert config.settings("curriculum_settings") == {"capacity": 9}
    assert config.settings("env_settings") == {"problems": "challenge/choice"}
    assert replace(saved, envs=2).make_envs().reset(seed=0)[1]["train"].all()
