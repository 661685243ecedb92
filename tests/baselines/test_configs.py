"""`gym-atlas train --config`, and the options that take JSON."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from cases import FETCH
from text_variants import TEXT_VARIANTS, generate_mutants

from gym_atlas import save_problems
from gym_atlas.baselines.checkpoints import load_agent
from gym_atlas.baselines.cli import entry_point
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.config_files import ConfigFile, load_config
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo.update import PPOConfig
from gym_atlas.baselines.presets import PRESETS
from gym_atlas.utils import validation

CONFIG_TEXT = """\
steps: 2e6
env: atlas-oneroom-v0
rollout-steps: 16
learning_rate: 3e-4
agent:
  width: 64
  chart: yes
env_settings:
  task_length: [1, 3]
  task_kind: mixed
curriculum_settings: {score: max_mc, replay: 0.5, screen: false}
"""
EXPECTED_CONFIG = TrainConfig(
    steps=2_000_000,
    env="Atlas-OneRoom-v0",
    rollout_steps=16,
    ppo=PPOConfig(learning_rate=0.0003),
    agent=AgentConfig(width=64, chart=True),
    env_settings='{"task_length": [1, 3], "task_kind": "mixed"}',
    curriculum_settings='{"score": "max_mc", "replay": 0.5, "screen": false}',
)


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def parse_config(monkeypatch):
    """Return a function from a file's text and options to the resulting config."""

    def parse(text, *options):
        configs = []
        monkeypatch.setattr("gym_atlas.baselines.training.loop.train", configs.append)
        Path("mine.yaml").write_text(text)
        entry_point.main(["train", "--config", "mine.yaml", *options])
        return configs[0]

    return parse


def get_exit_message(*options):
    with pytest.raises(SystemExit) as exit_info:
        entry_point.main(["train", "--envs", "2", *options])
    assert not Path("runs").exists()
    return str(exit_info.value)


def test_run_is_reproduced_from_its_config_file_and_is_unchanged():
    save_problems([FETCH], "set.npz")
    options = ["--steps", "64", "--envs", "4", "--rollout-steps", "8", "--seed", "5"]
    options += ["--evaluate-on", "set.npz", "--evaluations", "1", "--curriculum", "none"]
    entry_point.main(["train", "--out", "first", "--memory", "8", "--threads", "1", *options])
    before = {path: path.read_bytes() for path in Path("first").glob("*.*")}

    entry_point.main(["train", "--config", "first/config.json"])
    [second] = Path("runs").iterdir()
    assert {path: path.read_bytes() for path in Path("first").glob("*.*")} == before
    assert (second / "config.json").read_bytes() == before[Path("first/config.json")]
    weights = [load_agent(run).state_dict() for run in ("first", second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_round_trips_through_a_file(name, parse_config):
    config = replace(PRESETS[name], evaluate_on="Mes séries/🔑 #1", sampler="reachable")
    config = replace(config, env_settings=json.dumps({"problems": config.evaluate_on}))
    assert parse_config(config.to_json()) == config


@pytest.mark.parametrize("style", TEXT_VARIANTS)
def test_config_loads_in_every_editor_save_style(style):
    Path("Mine.YML").write_bytes(TEXT_VARIANTS[style](CONFIG_TEXT).encode())
    assert load_config("Mine.YML") == EXPECTED_CONFIG


def test_json_may_have_tabs_comments_and_nested_keywords(parse_config):
    text = '{\n\t// "envs": 8,\n\t"seed":3, // a note\n\t"env_settings":{"problems":"My // Set"}\n}'
    assert parse_config(text) == TrainConfig(seed=3, env_settings='{"problems": "My // Set"}')


@pytest.mark.parametrize("comment", ["//", "// Bob's run", '// a "b" c', "// see docs/a.md"])
def test_comment_may_contain_quotes_and_slashes(comment, parse_config):
    expected = TrainConfig(Path("Bob's/a"), seed=1)
    assert parse_config(f"out: Bob's/a  {comment}\nseed: 1") == expected
    assert (
        parse_config(f"""{{{comment}\n"out": "Bob's/a", {comment}\n{comment}\n"seed": 1}}""")
        == expected
    )


def test_keyword_values_are_parsed_like_settings(parse_config):
    config = parse_config(
        "curriculum_settings: {capacity: 2e4, replay: 1.0, staleness: 1e-1, a: None}"
    )
    expected = '{"capacity": 20000, "replay": 1.0, "staleness": 0.1, "a": null}'
    assert json.loads(config.to_json())["curriculum_settings"] == expected


def test_explicit_settings_apply_to_another_curriculum(parse_config):
    settings = PRESETS["long"].curriculum_settings
    options = ["--curriculum", "hindsight", "--curriculum-settings", json.dumps(settings)]
    assert parse_config("preset: long", *options).curriculum_settings == settings
    file_text = f"preset: long\ncurriculum: hindsight\ncurriculum_settings: {json.dumps(settings)}"
    assert parse_config(file_text).curriculum_settings == settings


def test_paths_keep_their_case(parse_config):
    config = parse_config("Out: Runs/A\nCurriculum: DRED\nCurriculum_Settings: {VAE: Mine.npz}")
    assert (config.out, config.curriculum_settings) == (Path("Runs/A"), {"vae": "Mine.npz"})


def test_options_override_file_and_file_overrides_preset(parse_config):
    config = parse_config("preset: long\nseed: 1\nmemory: 8\nwidth: 16", "--width", "32")
    long_preset = PRESETS["long"]
    assert config == replace(
        long_preset, seed=1, agent=replace(long_preset.agent, memory=8, width=32)
    )
    assert parse_config("preset: long\nseed: 1", "--preset", "cave") == replace(
        PRESETS["cave"], seed=1
    )


def test_no_file_setting_takes_precedence_over_an_option(parse_config):
    assert parse_config(CONFIG_TEXT, "--minutes=2") == replace(
        EXPECTED_CONFIG, steps=None, minutes=2
    )
    config = parse_config("env_settings: {reward: final, rooms: 1}", "--reward", "potential")
    assert (config.reward, config.env_settings) == ("potential", {"rooms": 1})
    assert parse_config(CONFIG_TEXT, "--curriculum", "none").curriculum_settings == {}


def test_json_options_change_only_the_keys_that_they_name(parse_config):
    options = ["--env-settings", '{"task_length": 2}', "--curriculum-settings", '{"replay": 1}']
    config = parse_config(CONFIG_TEXT, *options)
    assert config.settings("env_settings") == {"task_length": 2, "task_kind": "mixed"}
    assert config.settings("curriculum_settings") == {
        "score": "max_mc",
        "replay": 1,
        "screen": False,
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps: 2e6", "stpes: 2e6", "line 1: unknown setting 'stpes'; did you mean 'steps'"),
        ("2e6", "2,000", "line 1: steps must be a whole number, got '2,000'"),
        ("2e6", "2.5", "line 1: steps must be a whole number"),
        ("2e6", "true", "line 1: steps must be a whole number"),
        ("2e6", "0", "line 1: steps must be an integer from 1"),
        ("steps: 2e6", "version: 2", "line 1: format version '2'"),
        ("steps: 2e6", "preset: short", "line 1: preset must be one of"),
        ("steps: 2e6", "evaluate_on: nowhere", "line 1: nowhere: no such path"),
        ("steps: 2e6", "device: abacus", "line 1: cannot use the device 'abacus'"),
        ("steps: 2e6", "max_episode_steps: 0", "line 1: max_episode_steps must be"),
        ("steps: 2e6", "network: paper", "line 1: the chart needs the reference network"),
        ("oneroom", "oneroon", "line 2: env must be one of"),
        ("steps: 16", "steps:", "line 3: rollout_steps has no value"),
        ("3e-4", ".nan", "line 4: learning_rate must be a finite number"),
        ("3e-4", "0,0003", "line 4: learning_rate must be a number"),
        ("learning_rate: 3e-4", "steps: 1", "line 4: the key 'steps' appears twice"),
        ("learning_rate: 3e-4", "width: 8", "line 6: 'width' appears twice, first on line 4"),
        ("width", "clip", "line 6: unknown setting 'clip'"),
        ("yes", "maybe", "line 7: chart must be true or false"),
        ("[1, 3]", "[1, .inf]", "line 9: expected a finite number"),
        ("[1, 3]", "", "line 9: this keyword has no value"),
        ("[1, 3]", "0", "line 9: task_length must be"),
        ("task_kind", "task_lenght", "line 10: unknown keyword 'task_lenght'"),
        ("task_kind: mixed", "problems: challenge", "line 9: task_length has an effect only"),
        ("task_length: [1, 3]\n  task_kind: mixed", "problems: Absent", "line 9: Absent: no such"),
        ("replay", "repaly", "line 11: unknown setting 'repaly'; did you mean 'replay'"),
    ],
)
def test_invalid_setting_is_reported_with_its_line(old, new, message):
    Path("mine.yaml").write_text(CONFIG_TEXT.replace(old, new, 1))
    assert f"mine.yaml, {message}" in get_exit_message("--config", "mine.yaml")


def test_error_line_is_selected_by_key_and_not_by_text():
    Path("mine.yaml").write_text(CONFIG_TEXT)
    file = ConfigFile("mine.yaml")
    with (
        pytest.raises(ValueError, match="line 10: steps is"),
        file.add_error_location(file.build_config()),
    ):
        raise validation.SettingError("steps is not the cause", "rooms", "task_kind")
    with (
        pytest.raises(ValueError, match=r"^steps is"),
        file.add_error_location(file.build_config()),
    ):
        raise ValueError("steps is not the cause")


def test_dicts_and_json_strings_give_equal_configs():
    keywords = {"rooms": (1, 2)}
    config, expected = TrainConfig(env_settings=keywords), '{"rooms": [1, 2]}'
    keywords.clear()
    config.settings("env_settings")["rooms"].clear()
    assert {config} == {replace(TrainConfig(), env_settings=expected)}
    assert json.loads(config.to_json())["env_settings"] == expected
    assert TrainConfig.from_json(config.to_json()) == config
    with pytest.raises(ValueError, match="curriculum_settings cannot be saved as JSON"):
        TrainConfig(curriculum_settings={"score": len}).to_json()


def test_option_error_does_not_name_the_file():
    Path("mine.yaml").write_text(CONFIG_TEXT)
    message = get_exit_message("--config", "mine.yaml", "--env-settings", '{"task_length": 0}')
    assert message.startswith("gym-atlas train: task_length must be")


def test_missing_file_is_named_and_resume_rejects_config():
    assert "mine.yaml: No such file" in get_exit_message("--config", "mine.yaml")
    Path("mine.yaml").write_text("seed: 0")
    with pytest.raises(SystemExit, match="takes only --threads"):
        entry_point.main(["train", "--config", "mine.yaml", "--resume", "run"])


@pytest.mark.parametrize("option", ["--env-settings", "--curriculum-settings"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1, "a": 2}', "_settings: the key 'a' appears twice"),
        ('{"a": NaN}', "_settings: each number must be a finite number"),
        ('{"a": [1e999]}', "_settings: each number must be a finite number"),
        ('{"a": False}', "at character 7"),
        ("[]", "must be a JSON object"),
        pytest.param("[" * 100_000, "must be a JSON object", id="deep"),
        ('{"colour": 1}', "'colour'"),
        ('{"id": 1}', "'id'"),
    ],
)
def test_invalid_json_is_rejected(option, text, message):
    assert message in get_exit_message(option, text)


def test_mutated_config_is_rejected_or_round_trips():
    path, loaded_count = Path("mine.yaml"), 0
    for text in generate_mutants([CONFIG_TEXT, EXPECTED_CONFIG.to_json()], 200):
        path.write_text(text, encoding="utf-8")
        try:
            config = load_config(path)
        except ValueError as error:
            assert str(error).startswith("mine.yaml"), text
            continue
        path.write_text(config.to_json())
        assert load_config(path) == config, text
        loaded_count += 1
    assert 10 < loaded_count < 190
