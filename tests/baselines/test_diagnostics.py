"""The generalisation gap, the shift gap and the level probe, against their definitions."""

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas import Level, Problem, RewardMachine, cave
from gym_atlas.baselines.diagnostics import generalisation_gap, sample_training_problems, shift_gap
from gym_atlas.baselines.probe import LevelProbe, ProbeSurprise, watch
from gym_atlas.wrappers import AtlasSpace, Episodes, LevelReplay, SeedSpace
from gym_atlas.wrappers.curricula import DRED, DomainRandomisation

FORWARD = 2


def create_corridor(cells):
    wall = " ".join(["##"] * (len(cells.split()) + 2))
    return Problem(Level.parse(f"{wall}\n## {cells} ##\n{wall}"), RewardMachine.parse("front_ball"))


BALL_AHEAD_PROBLEMS = [
    create_corridor(">. .. or"),
    create_corridor(">. .. .. og"),
    create_corridor(">. .. .. .. ob"),
]
BALL_BEHIND_PROBLEM = create_corridor("or .. >. ..")


def move_forward(observations, is_first):
    return np.full(len(is_first), FORWARD)


def test_generalisation_gap_is_difference_of_mean_returns():
    training, test = (
        [*BALL_AHEAD_PROBLEMS, BALL_BEHIND_PROBLEM],
        [BALL_AHEAD_PROBLEMS[0], BALL_BEHIND_PROBLEM],
    )
    assert generalisation_gap(move_forward, training, test, max_episode_steps=9) == 3 / 4 - 1 / 2


def test_shift_gap_weights_by_curriculum_distribution_without_modifying_it():
    training = [*BALL_AHEAD_PROBLEMS, BALL_BEHIND_PROBLEM]
    uniform = DomainRandomisation(AtlasSpace(problems=training), seed=0)
    assert shift_gap(move_forward, uniform, training, max_episode_steps=9) == pytest.approx(
        0, abs=0.03
    )

    def score_failure(episodes, history):
        return 1 - episodes.successes

    space = AtlasSpace(problems=training)
    dred = DRED(space, generator="edits", score=score_failure, temperature=0.5, mixture=0, seed=0)
    draws = dred.sample(4)
    dred.update(
        Episodes(
            draws,
            [problem != BALL_BEHIND_PROBLEM for problem in space.unpack(draws.problems)],
            [5] * 4,
        )
    )
    before = dred.rng.bit_generator.state
    gap = shift_gap(move_forward, dred, training, max_episode_steps=9)
    assert gap == pytest.approx(dred.probabilities()[:3].sum() - 3 / 4, abs=0.04)
    assert gap < -0.2 and dred.rng.bit_generator.state == before
    assert set(sample_training_problems(dred)) == set(training)  # and none of its candidates


def test_shift_gap_uses_one_horizon_for_mixed_cave_sizes():
    small, large = (Problem(create_corridor(">. $$" + " .." * n).level, cave.TASK) for n in (0, 14))
    only_small = DomainRandomisation(AtlasSpace(problems=[small]))
    assert shift_gap(move_forward, only_small, [small, large], draws=4) == pytest.approx(0)


def test_shift_gap_rejects_non_atlas_space():
    with pytest.raises(ValueError, match="ATLAS problems or caves"):
        shift_gap(move_forward, DomainRandomisation(SeedSpace()), BALL_AHEAD_PROBLEMS)


def expand_to_steps(levels, lengths):
    episodes = np.arange(len(levels)).repeat(lengths)
    return levels[episodes], episodes


@pytest.mark.parametrize("count", [2, 16])
def test_one_hot_features_give_log_level_count(count):
    levels, episodes = expand_to_steps(np.arange(4 * count) % count, 10)
    probe = LevelProbe(np.eye(count)[levels], 7 * levels + 100, episodes)
    assert probe.information == pytest.approx(np.log(count), abs=0.01) and probe.accuracy == 1


def test_noise_gives_zero_information_with_episode_features_and_unequal_lengths():
    rng, episode_levels = np.random.default_rng(0), np.arange(320) % 8
    levels, episodes = expand_to_steps(episode_levels, np.where(episode_levels == 0, 100, 5))
    for features in rng.normal(size=(len(levels), 32)), rng.normal(size=(320, 200))[episodes]:
        probe = LevelProbe(features, levels, episodes)
        assert probe.information == pytest.approx(0, abs=0.05)
        assert probe.accuracy == pytest.approx(1 / 8, abs=0.08)


def test_noisy_channel_gives_its_known_information():
    rng, levels = np.random.default_rng(0), np.arange(8000) % 2
    received = levels ^ (rng.random(8000) < 0.1)
    probe = LevelProbe(received[:, None], levels, np.arange(8000))
    expected = np.log(2) + 0.1 * np.log(0.1) + 0.9 * np.log(0.9)
    assert probe.information == pytest.approx(expected, abs=0.03)
    surprisals = probe.surprise([[[0], [0], [0]]], [[0, 1, 99]])
    assert surprisals[0] == pytest.approx(-np.log([0.9, 0.1, 0.5]), rel=0.15)


@pytest.mark.parametrize(
    ("levels", "episodes", "message"),
    [
        ([0, 1, 2, 3], [0, 1, 2, 3], "played twice"),
        ([0, 0, 1, 1], [0, 1, 0, 1], "episode indices must be unique"),
        ([0, 0, 1], [0, 1, 2], "a row of features"),
        ([0, 0, 1, 1], [0, 1], "every step"),
    ],
)
def test_probe_rejects_invalid_samples(levels, episodes, message):
    with pytest.raises(ValueError, match=message):
        LevelProbe(np.eye(4), levels, episodes)


def move_with_image_features(observations, is_first):
    return move_forward(observations, is_first), observations["image"].reshape(len(is_first), -1)


def test_watch_assigns_each_step_to_its_episode():
    envs = gym.make_vec("Atlas-MultiRoom-v0", 4, problems=BALL_AHEAD_PROBLEMS)
    space, samples = (
        AtlasSpace(problems=BALL_AHEAD_PROBLEMS),
        watch(move_with_image_features, envs, 40),
    )
    lengths = dict(zip(space.compute_ids(space.pack(BALL_AHEAD_PROBLEMS)), (1, 2, 3), strict=True))
    for episode in range(4 * 8):  # all of which have ended
        (level,) = set(samples.levels[samples.episodes == episode])
        assert (samples.episodes == episode).sum() == lengths[level]
    assert LevelProbe(*samples).information == pytest.approx(np.log(3), abs=0.05)
    with pytest.raises(ValueError, match="actions, features"):
        watch(move_forward, envs, 1)


def test_probe_surprise_scores_level_replay():
    def move_with_constant_features(observations, is_first):
        return move_forward(observations, is_first), np.ones((len(is_first), 1))

    def make_envs():
        return gym.make_vec("Atlas-MultiRoom-v0", 4, problems=BALL_AHEAD_PROBLEMS)

    probe = LevelProbe(*watch(move_with_constant_features, make_envs(), 40))
    envs = LevelReplay(make_envs(), score=ProbeSurprise())
    observations, _ = envs.reset(seed=0)
    for _ in range(30):
        actions, features = move_with_constant_features(observations, np.zeros(4))
        observations, *_, infos = envs.step(actions)
        envs.report_values(probe.surprise(features, infos["problem_id"]))
    scores = np.sort(envs.curriculum.buffer.history["score"])
    assert scores == pytest.approx(np.log(3) * np.array([1, 2, 3]), abs=0.01)
