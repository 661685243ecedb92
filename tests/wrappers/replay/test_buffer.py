"""Tests of the level buffer and the scores, against their formulas and a reference model."""

import numpy as np
import pytest

from gym_atlas.wrappers import Draws, Episodes
from gym_atlas.wrappers.replay.buffer import HISTORY_DTYPE, LevelBuffer
from gym_atlas.wrappers.scores import MNA, SCORES, L1ValueLoss, PlannerRegret, PositiveValueLoss


def create_buffer(capacity, temperature=1.0, staleness=0.3):
    return LevelBuffer(np.zeros(0, np.int64), capacity, temperature, staleness)


def create_draws(ids):
    return Draws.of(np.array(ids, np.int64), np.array(ids, np.int64))


def record_scores(buffer, draws, scores):
    zeros = np.zeros(draws.size)
    buffer.record_episodes(draws, np.array(scores, float), zeros, zeros, zeros, zeros == 0)


def test_probabilities_match_the_published_example():
    buffer = create_buffer(3)
    record_scores(buffer, create_draws([2, 1, 1, 0]), [2, 1, 1, 3])  # which leaves ages 0, 1 and 3
    by_id = buffer.probabilities()[np.argsort(buffer.entries.ids)]
    assert by_id == pytest.approx([0.3818, 0.2023, 0.4159], abs=1e-4)


@pytest.mark.parametrize(("temperature", "staleness"), [(1, 0), (0.3, 0.3), (2, 0.5), (1, 1)])
def test_sampling_follows_rank_and_staleness(temperature, staleness):
    rng, buffer = np.random.default_rng(0), create_buffer(37, temperature, staleness)
    scores, ages = {}, {}
    for episode_index, (problem, score) in enumerate(
        zip(rng.integers(29, size=200), rng.normal(size=200), strict=True)
    ):
        record_scores(buffer, create_draws([problem]), [score])
        scores[problem], ages[problem] = score, 199 - episode_index
    ids = sorted(scores, key=scores.get, reverse=True)
    by_rank = np.arange(1.0, len(ids) + 1) ** (-1 / temperature)
    by_age = np.array([ages[problem_id] for problem_id in ids])
    expected = (1 - staleness) * by_rank / by_rank.sum() + staleness * by_age / by_age.sum()
    counts = np.bincount(buffer.sample_entries(200_000, rng).ids)
    assert counts[ids] / 200_000 == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize("capacity", [1, 2, 7, 64])
def test_full_buffer_evicts_the_lowest_score(capacity):
    rng, buffer, expected_scores = np.random.default_rng(capacity), create_buffer(capacity), {}
    for _ in range(200):
        ids, scores = rng.integers(150, size=5) * 2**40, rng.normal(size=5)
        record_scores(buffer, create_draws(ids), scores)
        for problem, score in zip(ids.tolist(), scores, strict=True):
            expected_scores[problem] = score
            if len(expected_scores) > capacity:
                del expected_scores[min(expected_scores, key=expected_scores.get)]
        assert (
            dict(zip(buffer.entries.ids.tolist(), buffer.history["score"], strict=True))
            == expected_scores
        )
        assert (buffer.entries.problems == buffer.entries.ids).all()


def test_late_score_for_an_evicted_problem_is_ignored():
    buffer = create_buffer(1)
    record_scores(buffer, create_draws([1]), [1])
    replayed = buffer.sample_entries(1, np.random.default_rng(0))
    record_scores(buffer, create_draws([2]), [2])
    record_scores(buffer, replayed, [9])
    assert (buffer.entries.ids.tolist(), buffer.history["score"].tolist()) == ([2], [2])


def test_equal_scores_are_not_ranked_by_slot():
    buffer = create_buffer(1000, staleness=0)
    record_scores(buffer, create_draws(range(1000)), np.zeros(1000))
    assert abs(np.corrcoef(np.arange(1000), buffer.probabilities().argsort().argsort())[0, 1]) < 0.1


def compute_padded_score(score, rewards, values, terminated=True, **history):
    """Score one episode in a batch with a longer one, so that it is padded."""
    length = len(rewards)
    rows = [
        np.pad([[*array, 0, 0], [1] * (length + 2)], 0).astype(np.float32)
        for array in (rewards, values)
    ]
    episodes = Episodes(create_draws([0, 1]), np.zeros(2), np.array([length, length + 2]))
    episodes.terminated, (episodes.rewards, episodes.values) = np.array([terminated, True]), rows
    records = np.zeros(2, HISTORY_DTYPE)
    for name, value in history.items():
        records[name] = value
    return score(episodes, records)[0]


def test_mna_matches_the_published_example():
    score = MNA(discount=1, gae_lambda=0.5)
    assert compute_padded_score(score, [0, 0, -1], [0, 0, 0], successes=1) == pytest.approx(
        1.75 / 3
    )
    assert compute_padded_score(score, [0, 0, -1], [0, 0, 0], successes=0) == 0


@pytest.mark.parametrize("terminated", [True, False])
def test_value_scores_match_their_definitions(terminated):
    rewards, values = np.random.default_rng(0).normal(size=(2, 9)).astype(np.float32)
    next_values = [*values[1:], 0 if terminated else values[-1]]
    errors = rewards + 0.9 * np.array(next_values) - values
    advantages = np.array([sum(0.72**i * e for i, e in enumerate(errors[t:])) for t in range(9)])
    for score, expected in [
        (PositiveValueLoss(0.9, 0.8), advantages.clip(0).mean()),
        (L1ValueLoss(0.9, 0.8), abs(advantages).mean()),
        (SCORES["max_mc"], 3 - values.mean()),
    ]:
        actual = compute_padded_score(score, rewards, values, terminated, best_return=3)
        assert actual == pytest.approx(expected, rel=1e-5)


def test_regret_is_plan_return_minus_agent_return():
    draws = create_draws(range(4))
    draws.tickets["plan_length"] = [3, 3, 3, -1]
    episodes = Episodes(draws, np.zeros(4), np.array([9, 5, 3, 9]), np.array([0, 1, 1, 0]))
    history = {"plays": np.full(4, 7), "successes": episodes.successes}
    assert PlannerRegret(0.5)(episodes, history).tolist() == [0.25, 0.25 - 0.0625, 0, 0]


@pytest.mark.parametrize(
    ("name", "field"), [("learnability", "successes"), ("progress", "progress")]
)
def test_learnability_converges_to_the_variance_of_success(name, field):
    history = np.zeros(5, HISTORY_DTYPE)
    rates = np.array([0, 0.1, 0.5, 0.9, 1])
    history["plays"], history[field] = 10_000, rates * 10_000
    assert SCORES[name](None, history) == pytest.approx(rates * (1 - rates), abs=1e-3)
