"""Tests of PLR, ACCEL and SFL without environments, on synthetic episodes with known outcomes."""

import json

import numpy as np
import pytest

from gym_atlas import load_problems, save_problems, solve
from gym_atlas.storage.archives import load_arrays, save_arrays
from gym_atlas.wrappers import AtlasSpace, Episodes, ProblemSpace, SeedSpace
from gym_atlas.wrappers.curricula import ACCEL, PLR, SFL, DomainRandomisation
from gym_atlas.wrappers.scores import MaxMC
from gym_atlas.wrappers.spaces.atlas import PAPER_EDITS


class BernoulliSpace(ProblemSpace):
    """A space in which each problem is a number: its probability of success."""

    def sample(self, n, rng):
        return rng.random(n)

    def mutate(self, problems, rng):
        return (problems + rng.normal(0, 0.01, len(problems))).clip(0, 1)


def run_bernoulli_rounds(curriculum, rounds, rng):
    for _ in range(rounds):
        draws = curriculum.sample(64)
        successes = rng.random(64) < draws.problems
        curriculum.update(Episodes(draws, successes, np.ones(64), successes))


def run_random_rounds(curriculum, rounds, seed=0, n=32):
    """Report episodes with random actions, values and outcomes. Return the draws' metadata."""
    rng, metadata = np.random.default_rng(seed), []
    for _ in range(rounds):
        draws, successes = curriculum.sample(n), rng.random(n) < 0.3
        steps = {"actions": rng.integers(6, size=(n, 60)), "values": rng.random((n, 60))}
        curriculum.update(Episodes(draws, successes, np.full(n, 60), successes, **steps))
        metadata.append(draws.tickets)
    return np.concatenate(metadata)


@pytest.mark.parametrize(
    "create_curriculum",
    [
        lambda: SFL(BernoulliSpace(), seed=0, capacity=20, candidates=200, trials=32),
        lambda: PLR(BernoulliSpace(), seed=0, capacity=20),
        lambda: ACCEL(BernoulliSpace(), seed=0, capacity=20),
    ],
)
def test_learnability_concentrates_near_one_half(create_curriculum):
    curriculum = create_curriculum()
    run_bernoulli_rounds(curriculum, 300, np.random.default_rng(0))
    assert np.abs(curriculum.problems() - 0.5).mean() < 0.15  # uniform draws give 0.25


def test_known_scores_select_the_expected_parents():
    settings = {"temperature": 0.05, "staleness": 0, "replay": 0, "mutation": 1, "warm_up": 0}
    curriculum = ACCEL(
        BernoulliSpace(), seed=0, score=lambda e, _: e.draws.problems[:, None], **settings
    )
    draws = curriculum.sample(50)
    curriculum.update(Episodes(draws, np.zeros(50), np.ones(50)))
    children = curriculum.sample(30)
    assert set(children.tickets["parent"]) == {draws.ids[draws.problems.argmax()]}
    assert (children.tickets["generation"] == 1).all()
    assert children.problems == pytest.approx(draws.problems.max(), abs=0.1)


@pytest.mark.parametrize("scores", [[1, np.nan], [1, np.inf], [1], [[1, 2]], 1, None])
def test_invalid_scores_raise_and_leave_state_unchanged(scores, tmp_path):
    curriculum = PLR(BernoulliSpace(), score=lambda *_: scores)
    draws = curriculum.sample(2)
    before = str(curriculum.state())
    with pytest.raises(ValueError, match="scores must"):
        curriculum.update(Episodes(draws, [1, 0], [1, 1]))
    assert str(curriculum.state()) == before


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ({"returns": [np.nan, 0]}, "returns must be finite"),
        ({"returns": [0]}, "returns must have the shape"),
        ({"lengths": [0, 1]}, "lengths must be 1 or more"),
        ({"values": None}, "needs values"),
        ({"values": np.zeros((2, 1))}, "needs values"),
    ],
)
def test_invalid_episodes_raise(outcomes, message):
    curriculum = PLR(BernoulliSpace(), score="max_mc")
    valid_outcomes = {"returns": [0, 0], "lengths": [2, 2], "values": np.zeros((2, 2))}
    with pytest.raises(ValueError, match=message):
        curriculum.update(Episodes(curriculum.sample(2), **valid_outcomes | outcomes))
    assert curriculum.stats()["episodes"] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"capcity": 1}, "did you mean 'capacity'"),
        ({"capacity": 0}, "capacity"),
        ({"replay": 1.5}, "1.5"),
        ({"score": "maxmc"}, "maxmc"),
        ({"score": MaxMC}, "an instance"),
        ({"edits": ["nonsense"]}, "nonsense"),
        ({"robust": "no"}, "robust"),
        ({"mutation": 0.5, "edits": ["add_objects"]}, "did you mean 'add_object'"),
        ({"mutation": 0.5, "edits": []}, "at least one"),
        ({"edits_per_child": (3, 1)}, "edits_per_child"),
        ({"hindsight_edits": ["add_wall"]}, "add_wall"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        PLR(AtlasSpace(), **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"mutation": 0.5},
        {"hindsight": 0.5},
        {"score": "regret"},
        {"screen": True},
        {"from_scratch": True},
    ],
)
def test_seeds_cannot_be_edited_or_planned(settings):
    with pytest.raises(ValueError, match="SeedSpace"):
        PLR(SeedSpace(), **settings)


def test_curriculum_without_a_space_raises(tmp_path):
    for curriculum in (PLR(), SFL()):
        for call in (lambda c: c.sample(1), lambda c: c.stats(), lambda c: c.save(tmp_path / "c")):
            with pytest.raises(ValueError, match="no problem space"):
                call(curriculum)


def test_seeds_of_a_small_space_are_stored_once_and_replayed():
    curriculum = PLR(SeedSpace([3, 5, 8]), seed=0)
    metadata = run_random_rounds(curriculum, 30)
    assert sorted(curriculum.problems()) == [3, 5, 8]
    assert metadata["is_replay"][-320:].mean() == pytest.approx(curriculum.settings.replay, abs=0.1)


def test_solved_only_admits_no_failure():
    curriculum = PLR(BernoulliSpace(), seed=0, solved_only=True, warm_up=0)
    draws = curriculum.sample(3)
    curriculum.update(Episodes(draws, [0, 0, 0], [1, 1, 1], [0, 0, 0]))
    assert not curriculum.sample(9).tickets["is_replay"].any()
    curriculum.update(Episodes(draws, [0, 1, 0], [1, 1, 1], [0, 1, 0]))
    assert curriculum.problems().tolist() == [draws.problems[1]]


def test_missing_success_counts_as_failure_after_a_reported_success():
    curriculum = PLR(BernoulliSpace(), seed=0)
    curriculum.update(Episodes(curriculum.sample(1), [1], [1], [True]))
    curriculum.update(Episodes(curriculum.sample(3), [5, 6, 7], [1, 1, 1]))
    assert curriculum.stats()["solved"] == 0.25


def test_unscreened_problems_warn_and_are_never_stored():
    space = AtlasSpace(sampler="independent", rooms=1, objects=1, task_length=8)
    curriculum = ACCEL(space, seed=0, planner_work=10)
    with pytest.warns(UserWarning, match="unscreened"):
        run_random_rounds(curriculum, 10)
    assert curriculum.stats()["size"] == 0


def test_the_few_solvable_problems_of_a_hard_sampler_are_repeated():
    curriculum = ACCEL(AtlasSpace(sampler="independent", task_length=3), seed=0)
    assert (run_random_rounds(curriculum, 3, n=512)["plan_length"] > 0).all()


def test_every_solvable_problem_of_a_pool_is_served():
    problems = load_problems("challenge/unblocking")
    curriculum = PLR(AtlasSpace(problems=problems, planner_budget=10), seed=0)
    run_random_rounds(curriculum, 8)
    assert set(curriculum.problems()) == set(problems.values())


def test_fading_regret_decays_only_for_unsolved_problems():
    curriculum = PLR(AtlasSpace(), seed=0, score="fading_regret")
    draws = curriculum.sample(2)
    for solved in ([0, 1], [0, 0], [0, 0]):
        curriculum.update(Episodes(draws, solved, [500, 500], solved))
    planned = 0.99 ** (draws.tickets["plan_length"] - 1)
    assert curriculum.buffer.get_history(draws.ids)["score"] == pytest.approx(planned * [0.81, 1])


def test_load_computes_missing_plans_for_regret(tmp_path):
    unscreened, default = PLR(AtlasSpace(), seed=0, screen=False), PLR(AtlasSpace())
    run_random_rounds(unscreened, 1)
    unscreened.save(tmp_path / "plr.npz")
    default.load(tmp_path / "plr.npz")
    assert (default.buffer.entries.tickets["plan_length"] > 0).all()


@pytest.mark.parametrize("solved_parents", [True, False])
def test_unsolved_children_have_no_children(solved_parents):
    curriculum = ACCEL(BernoulliSpace(), seed=0, warm_up=0, solved_parents=solved_parents)
    for _ in range(30):
        curriculum.update(Episodes(curriculum.sample(64), np.zeros(64), np.ones(64), np.zeros(64)))
    assert (curriculum.buffer.entries.tickets["generation"].max() == 1) == solved_parents


def test_robust_replay_trains_on_replays_alone():
    robust, default = (
        run_random_rounds(PLR(BernoulliSpace(), seed=0, robust=is_robust), 30)
        for is_robust in (True, False)
    )
    assert (robust["train"] == robust["is_replay"]).all()
    assert 0 < robust["train"].mean() < 1
    assert default["train"].all()


@pytest.mark.parametrize("sampler", ["independent", "level", "task", "reachable"])
@pytest.mark.parametrize("method", [PLR, ACCEL, SFL])
def test_the_defaults_serve_solvable_problems(method, sampler):
    curriculum = method(AtlasSpace(sampler=sampler), seed=0)
    for _ in range(2):  # at the start, and once the buffer is in use
        served = curriculum.space.unpack(curriculum.sample(30).problems)
        assert np.mean([solve(problem).status == "solved" for problem in served]) >= 0.9
        run_random_rounds(curriculum, 12)


def test_planner_work_is_capped_per_candidate(monkeypatch):
    space, results = AtlasSpace(sampler="independent"), []
    plan = space.plan_problems
    monkeypatch.setattr(
        space, "plan_problems", lambda problems: results.append(plan(problems)) or results[-1]
    )
    curriculum = PLR(space, seed=0, planner_work=100, replay=0.5, warm_up=0)
    run_random_rounds(curriculum, 1)
    results.clear()
    metadata = run_random_rounds(curriculum, 200)
    work = [cost for _, cost in results]
    assert 0 < sum(work) <= 100 * 0.55 * len(metadata) + max(work)
    assert metadata["is_replay"].mean() > 0.6


def test_accel_0_starts_from_the_simplest_problems_and_grows():
    curriculum = ACCEL(AtlasSpace(), seed=0, from_scratch=True, capacity=4000)
    run_random_rounds(curriculum, 8)
    assert [curriculum.stats()[name] for name in ("rooms", "objects", "states")] == [1, 1, 2]
    run_random_rounds(curriculum, 200)
    stats = curriculum.stats()
    assert min(stats["rooms"] - 1, stats["objects"] - 1, stats["states"] - 2) > 0.2


def test_paper_preset_uses_the_papers_edits_and_fractions():
    curriculum = ACCEL.paper(AtlasSpace(), seed=0, warm_up=32)
    metadata = run_random_rounds(curriculum, 150)[32:]
    children = metadata[~metadata["is_replay"] & (metadata["parent"] >= 0)]
    used = {curriculum.space.edits[edit - 1] for edit in np.unique(children["edits"]) if edit}
    assert used == {*PAPER_EDITS, "preceding", "succeeding"}
    assert (children["edits"] > 0).sum(1).min() == 7
    assert metadata["is_replay"].mean() == pytest.approx(0.9 / 1.9, abs=0.08)
    assert not children["train"].any()


def test_stats_are_plain_numbers_that_describe_the_buffer(tmp_path):
    curriculum = ACCEL(
        AtlasSpace(rooms=4, task_length=2), seed=0, edits=["move_agent"], screen=False
    )
    keys = curriculum.stats().keys()
    run_random_rounds(curriculum, 16)
    stats = json.loads(json.dumps(curriculum.stats(), allow_nan=False))
    save_problems(curriculum.problems(), tmp_path / "buffer.npz")
    problems = load_problems(tmp_path / "buffer.npz").values()
    assert stats.keys() == keys
    assert (stats["size"], stats["rooms"], stats["states"]) == (len(problems), 4, 3)
    assert stats["solvable"] == pytest.approx(
        np.mean([solve(p).status == "solved" for p in problems]), abs=0.05
    )
    assert [key for key in stats if key.startswith("edits/") and stats[key]] == ["edits/move_agent"]


METHODS = {
    "randomisation": lambda seed: DomainRandomisation(AtlasSpace(), seed=seed),
    "seeds": lambda seed: PLR(SeedSpace(), seed=seed, capacity=50, score="max_mc"),
    "accel": lambda seed: ACCEL(
        AtlasSpace(), seed=seed, capacity=200, hindsight=0.3, recent_episodes=50
    ),
    "sfl": lambda seed: SFL(AtlasSpace(), seed=seed, capacity=5, candidates=30),
}


@pytest.mark.parametrize("rounds", [0, 21])
@pytest.mark.parametrize("name", METHODS)
def test_loaded_curriculum_resumes_exactly(name, rounds, tmp_path):
    original, loaded = METHODS[name](0), METHODS[name](1)
    if rounds:
        run_random_rounds(original, rounds)
    original.save(tmp_path / "curriculum.npz")
    loaded.load(tmp_path / "curriculum.npz")
    assert (run_random_rounds(original, 20) == run_random_rounds(loaded, 20)).all()
    assert original.stats() == loaded.stats()


def test_invalid_file_raises_with_its_name_and_leaves_state_unchanged(tmp_path):
    curriculum, valid_path, invalid_path = (
        METHODS["accel"](0),
        tmp_path / "good.npz",
        tmp_path / "bad.npz",
    )
    run_random_rounds(curriculum, 12)
    curriculum.save(valid_path)
    run_random_rounds(curriculum, 1)
    before, (arrays, _) = str(curriculum.state()), load_arrays(valid_path, "curriculum", 1)

    def iterate_invalid_writers():
        yield lambda: invalid_path.write_bytes(valid_path.read_bytes()[:-100])
        yield lambda: save_arrays(invalid_path, "curriculum", 2, arrays, {})
        yield lambda: METHODS["sfl"](0).save(invalid_path)
        for name in arrays:
            others = {key: array for key, array in arrays.items() if key != name}
            yield lambda others=others: save_arrays(invalid_path, "curriculum", 1, others, {})
        problems = arrays["buffer/problems"].copy()
        problems["headers"]["x"] = 200
        yield lambda: save_arrays(
            invalid_path, "curriculum", 1, arrays | {"buffer/problems": problems}, {}
        )

    for write in iterate_invalid_writers():
        write()
        with pytest.raises(ValueError, match=r"bad\.npz"):
            curriculum.load(invalid_path)
        assert str(curriculum.state()) == before
    with pytest.raises(ValueError, match="capacity=10"):
        ACCEL(AtlasSpace(), capacity=10).load(valid_path)
