"""Recording and plotting contextual curriculum runs."""

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas.baselines.cli import entry_point
from gym_atlas.baselines.plots import context_runs
from gym_atlas.wrappers import ContextRecord, ContextSpace, CurriculumWrapper, Episodes, Recorder
from gym_atlas.wrappers.curricula import PLR, TargetSampling


def create_recorder(dimension=2, episodes=100, **keywords):
    """Return a recorder whose episodes each take 10 steps, and have their index as the return."""
    space = ContextSpace([0] * dimension, [1] * dimension)
    recorder = Recorder(TargetSampling(space, seed=0), **keywords)
    for returns in np.array_split(np.arange(episodes), 7):
        recorder.update(Episodes(recorder.sample(len(returns)), returns, [10] * len(returns)))
    return recorder


def test_record_contains_episodes_and_evaluations(tmp_path):
    recorder = create_recorder(label="mine")
    recorder.add_evaluation([[0, 1], [1, 1]], [5, 6], [True, False])
    recorder.record().save(tmp_path)
    record = ContextRecord.load(tmp_path)
    assert record.label == "mine" and recorder.stats() == {"episodes": 100}
    assert record.training["steps"].tolist() == list(range(10, 1001, 10))
    assert np.isnan(record.training["success"]).all()
    expected_contexts = TargetSampling(recorder.space, seed=0).sample(100).problems
    assert (record.training["context"] == expected_contexts).all()
    evaluation = record.last_evaluation[["steps", "episode_return", "success"]]
    assert evaluation.tolist() == [(1000, 5, 1), (1000, 6, 0)]
    with pytest.raises(ValueError, match="finite"):
        recorder.add_evaluation([[0, 1]], [np.nan])


def test_recorded_returns_ignore_curriculum_discount():
    recorder = Recorder(TargetSampling(ContextSpace(0, 1), discount=0.5))
    recorder.update(Episodes(recorder.sample(1), [3], [3], rewards=np.ones((1, 3))))
    assert recorder.record().training["episode_return"].tolist() == [3]


def test_score_only_episodes_are_not_recorded_as_training():
    recorder = create_recorder(episodes=0)
    draws = recorder.sample(5)
    draws.tickets["train"] = [False, True, False, True, False]
    recorder.update(Episodes(draws, [7, 1, 7, 2, 7], [10] * 5))
    assert recorder.record().training[["steps", "episode_return"]].tolist() == [(10, 1), (20, 2)]
    assert recorder.stats()["episodes"] == 5


def test_long_run_is_subsampled_evenly():
    episodes = create_recorder(capacity=20).record().training
    assert episodes["episode_return"].tolist() == list(range(0, 100, 8))


def test_failed_load_leaves_recorder_unchanged(tmp_path):
    recorder = create_recorder()
    before = recorder.state()
    Recorder(PLR(recorder.space)).save(tmp_path / "other")
    create_recorder(dimension=3).save(tmp_path / "wider")
    for name in ("other", "wider"):
        with pytest.raises(ValueError, match=name):
            recorder.load(tmp_path / name)
    assert str(recorder.state()) == str(before)
    (tmp_path / "other").rename(tmp_path / "contexts.npz")
    with pytest.raises(ValueError, match="context record"):
        ContextRecord.load(tmp_path)


def test_plots_match_recorded_data():
    recorder = create_recorder()
    recorder.add_evaluation(np.zeros((4, 2)), [0, 0, 0, 8])
    methods = {"one": [recorder.record()]}
    (profile,) = context_runs.plot_return_profiles(methods).axes[0].get_lines()
    assert np.interp([-0.1, 4, 8.1], *profile.get_data()).tolist() == [1, 0.25, 0]
    training, evaluation = context_runs.plot_learning_curves(methods).axes
    steps, returns = training.get_lines()[0].get_data()
    assert np.allclose(returns, steps * 1e5 - 1)
    assert evaluation.get_lines()[0].get_xydata().tolist() == [[0.001, 2]]


@pytest.mark.parametrize(("episodes", "last_median"), [(99, 4), (50, 8)])
def test_only_clearly_shorter_run_is_dropped_from_median(episodes, last_median):
    short, long = create_recorder(episodes=episodes), create_recorder()
    short.add_evaluation([[0, 0]], [0])
    long.add_evaluation([[0, 0]], [8])
    figure = context_runs.plot_learning_curves({"one": [short.record(), long.record()]})
    assert figure.axes[1].get_lines()[0].get_ydata()[-1] == last_median


@pytest.mark.parametrize(("dimension", "episodes"), [(1, 1), (3, 100)])
def test_report_finds_runs_in_subdirectories(dimension, episodes, tmp_path, capsys):
    for seed in range(2):
        recorder = create_recorder(dimension, episodes * (seed + 1), label="$a$ or $")
        recorder.record().save(tmp_path / "method" / str(seed))
    entry_point.main(["report", str(tmp_path)])
    files = [tmp_path / "report" / f"{name}.png" for name in ("learning", "returns", "contexts")]
    assert capsys.readouterr().out.split() == list(map(str, files))
    assert all(file.read_bytes().startswith(b"\x89PNG") for file in files)


def test_report_rejects_incompatible_runs(tmp_path):
    for name, recorder in {
        "a": create_recorder(1),
        "b": create_recorder(2),
        "c": create_recorder(2, 0),
    }.items():
        recorder.record().save(tmp_path / name)
    for names, message in {
        "ab": "different contexts",
        "c": "first episode",
        "ad": "has no",
    }.items():
        with pytest.raises(SystemExit, match=message):
            entry_point.main(["report", *(str(tmp_path / name) for name in names)])


def test_candidate_evaluation_episodes_are_not_recorded_as_training():
    recorder = Recorder(PLR(robust=False))
    envs = CurriculumWrapper(gym.make_vec("Atlas-PointMass-v0", num_envs=2), recorder)
    evaluation_envs = gym.make_vec("Atlas-PointMass-v0", num_envs=2)
    envs.scout(lambda *_: np.zeros((2, 2), np.float32), 4, evaluation_envs)
    assert (recorder.stats()["episodes"], recorder.steps) == (4, 0)
