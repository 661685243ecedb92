"""Tests of DRED and its VAE against the paper's formulas and the planner."""

import copy
import gc

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.spatial import geometric_slerp

from gym_atlas import Level, Problem, RewardMachine, load_problems
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.levels.tiles import FLOOR, GOAL, MOSS
from gym_atlas.storage.archives import load_arrays, save_arrays
from gym_atlas.wrappers import AtlasSpace, CurriculumWrapper, Episodes, SeedSpace, TeamSpace
from gym_atlas.wrappers.curricula import DRED, PLR, LevelVAE
from gym_atlas.wrappers.curricula.level_replay.vae.level_code import LevelCodec
from gym_atlas.wrappers.curricula.level_replay.vae.level_vae import interpolate_spherically

GENERATORS = ["vae", "edits"]
MIXED_PROBLEMS = [
    Problem(Level.parse(level), RewardMachine.parse(task))
    for level, task in [
        ("## ## ## ## ##\n## >. .. or ##\n## ## ## ## ##", "front_ball"),
        ("## ## ##\n## kr ##\n## .. ##\n## ^. ##\n## ## ##", "carrying_key"),
        ("## ## ## ## ##\n## kr xr sb ##\n## ^. ## .. ##\n## ## ## ## ##", "front_square"),
    ]
]
MIXED_PROBLEMS.append(
    Problem(Level(MIXED_PROBLEMS[2].level.grid, (1, 2), 0, pocket=24), MIXED_PROBLEMS[2].task)
)


@pytest.fixture(scope="module")
def caves():
    return list(load_problems("cave/training").values())[::32]


@pytest.fixture(scope="module")
def vae(caves):
    return LevelVAE.fit(caves, updates=120)


@pytest.fixture
def create_dred(caves, vae):
    def create_curriculum(generator="edits", space=True, **settings):
        defaults = {"score": score_by_return, "seed": 0} | (
            {"vae": vae} if generator == "vae" else {}
        )
        space = AtlasSpace(problems=caves) if space else None
        return DRED(space, generator=generator, **defaults | settings)

    return create_curriculum


def score_by_return(episodes, history):
    return episodes.returns


def report_episodes(dred, draws, returns=None, successes=1, length=10):
    returns = draws.ids % 1009 / 1009 + 1 if returns is None else returns
    ones = np.ones(draws.size)
    dred.update(Episodes(draws, returns * ones, length * ones, successes * ones))
    return draws


def warm_up(dred, candidates=40):
    report_episodes(dred, dred.sample(len(dred.originals)))
    report_episodes(dred, dred.propose(candidates))
    return dred


def get_buffer_ids(dred):
    return np.concatenate([dred.originals.entries.ids, dred.generated.entries.ids])


def compute_rank_probabilities(scores, temperature):
    weights = (1.0 + np.argsort(np.argsort(-scores))) ** (-1 / temperature)
    return weights / weights.sum()


@pytest.mark.parametrize("staleness", [0, 0.3, 1])
@pytest.mark.parametrize("mixture", [0, 0.4, 1])
def test_draws_follow_the_papers_mixture(create_dred, mixture, staleness):
    dred = create_dred(mixture=mixture, staleness=staleness, temperature=0.1, replay=1)
    first = dred.sample(16)
    report_episodes(dred, first.cut(0, 1), returns=5, successes=0)  # the best, but never solved
    report_episodes(dred, first.cut(1))
    report_episodes(dred, dred.propose(24))
    scores = np.concatenate([dred.originals.history["score"], dred.generated.history["score"]])
    ages = np.array(
        [15 - list(first.ids).index(problem_id) for problem_id in dred.originals.entries.ids]
    )

    expected = (
        (1 - staleness) * mixture * compute_rank_probabilities(np.where(scores == 5, 0, scores), 1)
    )
    expected[:16] += (1 - staleness) * (1 - mixture) * compute_rank_probabilities(scores[:16], 0.1)
    expected[:16] += staleness * ages / ages.sum()
    assert dred.probabilities() == pytest.approx(expected)
    drawn = dred.sample(20_000)
    assert (drawn.ids == get_buffer_ids(dred)[:, None]).mean(1) == pytest.approx(
        expected, abs=0.012
    )
    generated_fraction = dred.stats()["generated_share"]
    assert drawn.tickets["train"].all() and generated_fraction <= (1 - staleness) * mixture


def test_the_mixture_rises_with_the_steps_played(create_dred):
    dred, mixtures = create_dred(steps=400), []
    assert create_dred(space=False).mixture == 0
    for _ in range(6):
        mixtures.append(dred.stats()["mixture"])
        report_episodes(dred, dred.sample(10))
    assert mixtures == [0, 0.25, 0.5, 0.75, 1, 1]
    dred.mixture = 0.1
    assert dred.stats()["mixture"] == 0.1


def test_all_originals_are_served_before_replays_and_candidates(create_dred, caves):
    dred = create_dred()
    assert set(dred.space.unpack(dred.sample(16).problems)) == set(caves)
    assert np.unique(dred.sample(160).ids, return_counts=True)[1].tolist() == [10] * 16
    report_episodes(dred, dred.sample(20))
    assert len(set(dred.sample(100).ids[:12])) == 12  # the rest of the round


@pytest.mark.parametrize("generator", GENERATORS)
def test_only_solved_candidates_are_stored_and_originals_are_never_evicted(
    create_dred, caves, generator
):
    dred = create_dred(generator, capacity=8, replay=0.5, mixture=1)
    report_episodes(dred, dred.sample(16), returns=0)
    draws = dred.sample(200)
    is_candidate = ~np.isin(draws.ids, dred.originals.entries.ids)
    assert (draws.tickets["train"] == ~is_candidate).all() and 70 < is_candidate.sum() < 130
    candidates = draws.take(np.flatnonzero(is_candidate))
    assert (candidates.tickets["plan_length"] > 0).all()

    report_episodes(dred, candidates, successes=0)
    assert len(dred.generated) == 0
    report_episodes(dred, candidates)
    best = sorted(set(candidates.ids), key=lambda problem_id: problem_id % 1009)[-8:]
    assert set(dred.generated.entries.ids) == set(best)
    assert list(dred.problems()[:16]) == caves and dred.stats()["candidates_solved"] == 0.5
    replays = dred.sample(100)
    assert replays.tickets["train"][np.isin(replays.ids, best)].all()


def test_most_interpolated_caves_are_solvable_and_new(create_dred, caves):
    dred = create_dred("vae", screen=False)
    draws = dred.propose(600)
    assert (dred.space.plan_problems(draws.problems)[0] > 0).mean() >= 0.7
    grids = {problem.level.grid.tobytes() for problem in dred.space.unpack(draws.problems)}
    assert len(grids - {cave.level.grid.tobytes() for cave in caves}) > 500


def test_interpolated_levels_move_from_the_first_level_to_the_last(vae):
    first, last = vae.levels[0], vae.levels[-1]
    interpolated = vae.between(first, last, points=3)
    similarity = [
        np.mean(level.grid == first.grid) - np.mean(level.grid == last.grid)
        for level in interpolated
    ]
    assert (
        similarity[0] > 0.15
        and similarity[0] > similarity[1] > similarity[2]
        and similarity[2] < -0.15
    )


@pytest.mark.parametrize("scale", [0.1, 1000])
def test_any_logits_give_a_cave_with_one_goal_and_a_walkable_start(caves, scale):
    codec, rng = LevelCodec([cave.level for cave in caves]), np.random.default_rng(0)
    logits = scale * rng.standard_normal((300, codec.outputs), np.float32)
    logits[:100, 169:338] = 1e6  # nothing but wall
    for grid, (_, _, x, y, direction, _) in zip(*codec.decode(logits, rng), strict=True):
        assert (Level(grid, (x, y), direction).grid == GOAL).sum() == 1
        assert grid[y, x] in (FLOOR, MOSS)


def test_codec_round_trips_mixed_sizes_doors_objects_and_carried_tiles(caves):
    space, rng = AtlasSpace(), np.random.default_rng(0)
    sampled = space.unpack(space.sample(20, rng))
    levels = [problem.level for problem in (*MIXED_PROBLEMS, *sampled, caves[0])]
    in_doorway = Level(np.array([[2] * 4, [2, 32, 1, 2], [2] * 4]), (1, 1))
    codec = LevelCodec([*levels, in_doorway])
    for level in (*levels, in_doorway):
        _, layout, choices = codec.encode(level)
        heads = [
            np.eye(count)[choice] for count, choice in zip(codec.options, choices, strict=True)
        ]
        (grid,), headers = codec.decode(100 * np.concatenate([layout.ravel(), *heads])[None], rng)
        width, height, x, y, _, pocket = headers.item()
        assert Level(grid[:height, :width], (x, y), level.direction, pocket) == level
        assert np.count_nonzero(grid) == level.grid.size


@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize("originals", [MIXED_PROBLEMS, MIXED_PROBLEMS[:1]], ids=["mixed", "one"])
def test_generated_levels_get_tasks_of_the_starting_set(generator, originals):
    settings = {"generator": generator, "screen": False, "seed": 0}
    settings |= {"vae_updates": 3} if generator == "vae" else {}
    dred = DRED(AtlasSpace(), originals=originals * 2, **settings)
    with torch.inference_mode():  # as a learner's rollout may be
        draws = dred.propose(200)
    problems = dred.space.unpack(dred.space.checked(draws.problems))
    assert len(dred.originals) == len(originals) and not draws.tickets["train"].any()
    assert {problem.task for problem in problems} == {problem.task for problem in originals}
    assert (dred.space.compute_ids(dred.space.pack(list(problems))) == draws.ids).all()
    assert (dred.space.plan_problems(draws.problems)[0] != 0).all()  # none accepts at reset
    assert set(problems) - set(originals)


def test_spherical_interpolation_matches_scipy_and_is_linear_when_collinear():
    first, second = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 2)))[0].T
    second, fractions = 0.6 * first + 0.8 * second, np.linspace(0, 1, 6)[:, None]
    mixed = interpolate_spherically(first[None], second[None], fractions)
    assert mixed == pytest.approx(geometric_slerp(first, second, fractions[:, 0]))
    for factor in 3, -1:
        linear = interpolate_spherically(first[None], factor * first[None], fractions)
        assert linear == pytest.approx((1 + (factor - 1) * fractions) * first)


def test_generation_is_capped_when_nothing_is_solvable(monkeypatch):
    unsolvable = Problem(MIXED_PROBLEMS[0].level, RewardMachine.parse("front_key_green"))
    dred = DRED(
        AtlasSpace(problems=unsolvable), vae_updates=1, score=score_by_return, replay=0, seed=0
    )
    report_episodes(dred, dred.sample(1))
    batch_sizes, interpolate = [], dred.vae.interpolate_levels
    monkeypatch.setattr(
        dred.vae,
        "interpolate_levels",
        lambda *args: batch_sizes.append(len(args[0])) or interpolate(*args),
    )
    assert all(dred.sample(1).tickets["train"].all() for _ in range(500))
    assert 500 < sum(batch_sizes) < 4 * 500


def run_steps(envs, steps, seed):
    rng, step_infos = np.random.default_rng(seed), []
    for _ in range(steps):
        infos = envs.step(rng.choice([0, 1, 2, 2], envs.num_envs))[-1]
        envs.report_values(rng.random(envs.num_envs))
        step_infos.append([infos["problem_id"], infos["train"]])
    return np.array(step_infos)


@pytest.mark.parametrize("generator", GENERATORS)
def test_loaded_or_copied_run_resumes_exactly(create_dred, caves, generator, tmp_path):
    def create_envs(**changes):
        dred = create_dred(generator, space=False, score="l1_value_loss", steps=20_000, **changes)
        envs = gym.make_vec("Atlas-Cave-v0", 64, problems=caves, max_episode_steps=60)
        return CurriculumWrapper(envs, dred)

    envs, resumed = create_envs(), create_envs(vae=None)  # the file has the VAE
    keys = envs.stats().keys()
    envs.reset(seed=0)
    run_steps(envs, 400, 0)
    envs.save(tmp_path / "run.npz")
    resumed.load(tmp_path / "run.npz")
    copied = copy.deepcopy(envs)
    assert envs.stats()["generated"] > 0 and envs.stats().keys() == keys
    expected = run_steps(envs, 150, 1)
    assert not expected[:, 1].all()
    for other in resumed, copied:
        assert (run_steps(other, 150, 1) == expected).all() and other.stats() == envs.stats()


def test_single_environment_can_evaluate_candidates_only_in_scout(create_dred, caves):
    dred, rng = (
        create_dred("vae", space=False, score="learnability", replay=1),
        np.random.default_rng(0),
    )
    env = CurriculumWrapper(gym.make("Atlas-Cave-v0", problems=caves), dred)
    env.reset(seed=0)
    env.scout(lambda _, is_first: rng.choice([0, 1, 2, 2], len(is_first)), episodes=100)
    stats = env.stats()
    assert stats["candidates"] == 100 and stats["generated"] > 0
    assert stats["generated"] == round(100 * stats["candidates_solved"])
    assert all(env.reset()[1]["train"] for _ in range(50))


def test_file_of_another_curriculum_leaves_state_unchanged(create_dred, caves, tmp_path):
    dred, path = warm_up(create_dred()), tmp_path / "file.npz"
    before = dred.stats()
    for other, message in (
        (PLR(dred.space), "saved by PLR"),
        (create_dred(originals=caves[1:]), "other"),
    ):
        other.save(path)
        with pytest.raises(ValueError, match=message):
            dred.load(path)
    assert dred.stats() == before


def test_vae_file_loads_and_a_corrupted_one_raises(create_dred, vae, tmp_path):
    vae.save(path := tmp_path / "vae.npz")
    assert (
        create_dred("vae", vae=path).propose(40).ids == create_dred("vae").propose(40).ids
    ).all()
    arrays, _ = load_arrays(path, "level VAE", 1)
    for name, corrupted in {
        "gaussians": arrays["gaussians"][1:],
        "grids": 0 * arrays["grids"],
        "decoder/1.bias": np.nan * arrays["decoder/1.bias"],
    }.items():
        save_arrays(path, "level VAE", 1, arrays | {name: corrupted}, {})
        with pytest.raises(ValueError, match=r"vae\.npz"):
            LevelVAE.load(path)


def test_fit_is_reproducible_and_preserves_the_torch_rng_state():
    before, first = torch.get_rng_state(), LevelVAE.fit(MIXED_PROBLEMS, updates=2)
    assert LevelVAE.fit(MIXED_PROBLEMS, updates=2) is first
    interpolated = first.between(*first.levels[:2])
    del first
    gc.collect()
    refitted = LevelVAE.fit(MIXED_PROBLEMS, updates=2)
    assert refitted.between(*refitted.levels[:2]) == interpolated and torch.equal(
        torch.get_rng_state(), before
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 0}, "steps"),
        ({"generator": "gan"}, "generator"),
        ({"mixture": 2}, "mixture"),
        ({"vae": 3}, "LevelVAE or the path"),
        ({"vae": "missing.npz"}, "missing"),
        ({"edits": ["move_goal"]}, "edits= requires generator='edits'"),
        ({"originals": 0}, "originals"),
        ({"originals": []}, "at least one"),
        ({"space": SeedSpace()}, "ATLAS problems or caves"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        DRED(**{"space": AtlasSpace(problems=MIXED_PROBLEMS)} | settings)


def test_vae_raises_for_unknown_levels_and_for_teams(vae):
    with pytest.raises(ValueError, match="not fitted to"):
        DRED(AtlasSpace(problems=MIXED_PROBLEMS), vae=vae)
    with pytest.raises(ValueError, match="team"):
        DRED(TeamSpace(2))


def test_constructor_raises_when_vae_levels_exceed_max_size():
    vae = LevelVAE.fit(
        [*MIXED_PROBLEMS, Level(np.pad([[FLOOR] * 20], 1, constant_values=2), (1, 1))], 1
    )
    with pytest.raises(ValueError, match="max_size=22"):
        DRED(AtlasSpace(problems=MIXED_PROBLEMS), vae=vae)
    dred = DRED(AtlasSpace(problems=MIXED_PROBLEMS, max_size=22), vae=vae, screen=False, seed=0)
    assert dred.space.checked(dred.propose(60).problems)["headers"]["width"].max() == 22


@pytest.mark.parametrize("budget", [{"steps": 4096}, {"minutes": 4}])
def test_trainer_passes_its_budget_and_gae_lambda_to_dred(budget):
    settings = '{"originals": 8, "generator": "edits"}'
    config = TrainConfig(
        **budget, curriculum="dred", curriculum_settings=settings, envs=32, max_episode_steps=16
    )
    trainer = Trainer(config)
    while trainer.progress < 1:
        trainer.run_iteration()
        trainer.seconds = 60 * trainer.steps / 1024  # a round a minute
    dred = trainer.envs.curriculum
    assert 0.8 < dred.mixture <= 1 and dred.stats()["candidates"] > 0
    assert dred.settings.score.gae_lambda == config.ppo.gae_lambda
