"""The trainer's discount reaches shaping and scores, and layered settings keep their meaning."""

from dataclasses import replace

import pytest
import torch

from gym_atlas.baselines.checkpoints import load_agent, save_agent
from gym_atlas.baselines.cli.entry_point import main
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.config_files import load_config
from gym_atlas.baselines.overrides import apply_overrides
from gym_atlas.baselines.ppo.update import PPOConfig
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.storage.states import open_state, save_state
from gym_atlas.wrappers.scores import MNA

CONFIG = TrainConfig(envs=4, reward="potential", ppo=PPOConfig(discount=0.9, gae_lambda=0.8))


def test_shaping_and_advantage_scores_use_the_ppo_discount():
    envs = replace(CONFIG, curriculum_settings={"score": "mna"}).make_envs()
    assert envs.unwrapped.config.shaping_discount == 0.9
    assert envs.curriculum.settings.score == MNA(0.9, 0.8)


def test_a_run_resumes_with_the_shaping_discount_that_it_had(tmp_path):
    trainer = Trainer(replace(CONFIG, env_settings={"shaping_discount": 0.99}))
    save_state(
        tmp_path / "run.npz", "checkpoint", 1, trainer.state() | {"config": CONFIG.to_json()}
    )
    with open_state(tmp_path / "run.npz", "checkpoint", 1) as state:
        assert Trainer.restored(state).envs.unwrapped.config.shaping_discount == 0.99


def test_env_override_keeps_the_cave_settings_of_a_lower_layer():
    keywords = {"caves": "random", "reward_horizon": 100}
    config = apply_overrides(TrainConfig(env_settings=keywords), {"env": "Atlas-Cave-v0"})
    assert config.env_settings == keywords


def test_a_comment_that_starts_with_a_digit_is_not_part_of_a_setting(tmp_path):
    (tmp_path / "run.yaml").write_text("evaluate_on: validation #1000 problems\n")
    assert load_config(tmp_path / "run.yaml").evaluate_on == "validation"


def test_a_repeated_settings_option_raises():
    with pytest.raises(SystemExit, match="--env-settings must be given once"):
        main(["train", "--env-settings", '{"view_size": 7}', "--env-settings", '{"rooms": 2}'])


def test_an_agent_saved_in_another_precision_loads(tmp_path):
    save_agent(load_agent().to(torch.float64), tmp_path / "agent.npz")
    expected = load_agent().state_dict()
    torch.testing.assert_close(load_agent(tmp_path / "agent.npz").state_dict(), expected)
