"""Goal, lava and moss in the engine, the planner and the agent, and the cave sets."""

import hashlib
from collections import deque
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from cases import (
    DROP,
    ENV_ID,
    FETCH,
    FORWARD,
    LEFT,
    are_identical,
    run_random_steps,
    sample_level,
    start_episode,
)
from gymnasium.utils.env_checker import check_env
from minigrid.envs.wfc.wfclogic.adjacency import adjacency_extraction
from minigrid.envs.wfc.wfclogic.patterns import make_pattern_catalog_with_rotations
from numpy.lib.stride_tricks import sliding_window_view

import gym_atlas
from gym_atlas import Level, Problem, RewardMachine, cave, load_problems, solve
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.cave import sets
from gym_atlas.cave.wave_function_collapse import NEIGHBOUR_OFFSETS, Patterns, generate_layout
from gym_atlas.engine.state import StepOutputs
from gym_atlas.envs.features import CELL_FEATURES
from gym_atlas.levels.tiles import FLOOR, GOAL, LAVA, MOSS, WALL
from gym_atlas.planner import Expert
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.wrappers import CurriculumWrapper, HindsightRelabel, Mission, Mutation
from gym_atlas.wrappers.curricula import DRED, AtlasSources, Stage, Staged
from gym_atlas.wrappers.mission.wrapper import VOCABULARY
from gym_atlas.wrappers.spaces import AtlasSpace, EditSettings
from gym_atlas.wrappers.spaces.atlas import CAVE_EDITS, HINDSIGHT_EDITS

CAVE_ID = "Atlas-Cave-v0"
TEMPLATES = sets.load_templates("training") | sets.load_templates("edge")


def create_corridor(cells, task="at_goal"):
    border = "## " * (len(cells.split()) + 2)
    return Problem(Level.parse(f"{border}\n## {cells} ##\n{border}"), RewardMachine.parse(task))


@pytest.fixture(autouse=True)
def use_small_sets(monkeypatch, tmp_path):
    """Reduce each set to two levels per template, cached in a temporary directory."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, config in sets.SETS.items():
        monkeypatch.setitem(sets.SETS, name, config._replace(levels_per_template=2))


def add_cave_tiles(level, rng, fraction=0.4):
    grid = level.grid.copy()
    is_changed = (grid == FLOOR) & (rng.random(grid.shape) < fraction)
    is_changed[level.position[::-1]] = False
    grid[is_changed] = rng.choice([GOAL, LAVA, MOSS, MOSS], is_changed.sum())
    return replace(level, grid=grid)


def compute_path_lengths(grid, origin):
    """Return the length of the shortest lava-free path from `origin` to each `(y, x)`."""
    lengths, queue = {origin: 0}, deque([origin])
    while queue:
        y, x = current_cell = queue.popleft()
        for cell in (y + 1, x), (y - 1, x), (y, x + 1), (y, x - 1):
            if cell not in lengths and grid[cell] not in (WALL, LAVA):
                lengths[cell] = lengths[current_cell] + 1
                queue.append(cell)
    return lengths


def test_episodes_match_minigrid_at_every_step():
    rng, final_outcomes = np.random.default_rng(0), set()
    cluttered = [add_cave_tiles(sample_level(rng, 7, 6), rng, 0.3) for _ in range(40)]
    env = gym.make(CAVE_ID)
    for level in [*cluttered, *(item.level for item in load_problems("cave/training").values())]:
        env.reset(options={"problem": Problem(level, cave.TASK)})
        reference, has_ended = level.to_minigrid(max_steps=250), False
        while not has_ended:
            action = rng.choice(6, p=[0.2, 0.2, 0.3, 0.1, 0.1, 0.1])
            (observation, *outcome, info), (expected_observation, *expected_outcome, _) = (
                item.step(action) for item in (env, reference)
            )
            is_inside = observation["image"][..., 0] != 0  # MiniGrid shows wall beyond the grid
            assert (observation["image"] == expected_observation["image"])[is_inside].all()
            assert outcome == expected_outcome and info["is_success"] == (expected_outcome[0] > 0)
            has_ended = any(outcome[1:])
        assert env.unwrapped.level == Level.from_minigrid(reference)
        final_outcomes.add((info["is_success"], outcome[1]))
    assert final_outcomes == {(True, True), (False, True), (False, False)}


@pytest.mark.parametrize("agent", [">.", ">,", "v$", "<~"])
def test_serialisation_preserves_ground_tiles(agent):
    level = create_corridor(f"{agent} ,, ~~ $$").level
    assert level.grid[1, 2:5].tolist() == [MOSS, LAVA, GOAL]
    assert level == Level.parse(str(level)) == Level.from_yaml(level.to_yaml())
    assert level == Level.from_minigrid(level.to_minigrid())


def test_lava_fails_episode_without_stepping_reward_machine():
    env, _ = start_episode(create_corridor(">. ~~ kr", "front_key"), reward="edge")
    observation, *outcome = env.step(FORWARD)
    assert outcome == [0, True, False, {"is_success": False}] and observation["rm_state"] == 0
    assert env.unwrapped.get_outcome() == (0, 0, 0)
    env.reset()
    assert env.step(LEFT)[2] is False


def test_goal_terminates_only_when_task_requires_it():
    problem = create_corridor(">. $$ ,, kr", "carrying_key then at_goal")
    env, _ = start_episode(problem, reward_horizon=2)
    results = [env.step(action)[1:3] for action in solve(problem).actions]
    assert results == [(0, False)] * 5 + [(pytest.approx(0.1), True)]
    assert env.unwrapped.labels() >= {"at_goal"}
    assert problem.task.describe() == "Pick up a key, then reach a goal."


def test_other_envs_keep_their_spaces_and_raise_for_caves():
    env = gym.make(ENV_ID)
    assert env.observation_space["rm_literals"].high.max() == 889
    for target_env in env, gym.make_vec(ENV_ID, 2):
        with pytest.raises(ValueError, match="Atlas-Cave-v0"):
            target_env.reset(options={"problem": create_corridor(">. $$")})


def test_curricula_raise_for_caves_in_incompatible_spaces():
    caves = [create_corridor(">. .. .. $$")]
    for curriculum in Staged([Stage(caves)]), DRED(originals=caves, generator="edits"):
        with pytest.raises(ValueError, match="Atlas-Cave-v0"):
            CurriculumWrapper(gym.make_vec(ENV_ID, 2), curriculum)
    with pytest.raises(ValueError, match="Atlas-Cave-v0"):  # as when a file is loaded
        AtlasSpace().checked(AtlasSpace(problems=caves).pack(caves))
    sources = AtlasSources(edits=["move_agent"])
    assert sources.space.limits == AtlasSpace().limits
    assert sources(caves[0], None, np.random.default_rng(0))


@pytest.mark.parametrize(("name", "value"), [("caves", "tset"), ("reward_horizon", 0)])
def test_invalid_keywords_raise(name, value):
    with pytest.raises(ValueError, match=name):
        gym.make(CAVE_ID, **{name: value})


@pytest.mark.parametrize("keywords", [{}, {"caves": "random", "observation": "features"}])
def test_check_env_passes_and_vector_env_matches_sync_vector_env(keywords):
    check_env(gym.make(CAVE_ID, **keywords).unwrapped, skip_render_check=True)
    vector_envs = [
        gym.make_vec(CAVE_ID, 4, mode, **keywords) for mode in ("vector_entry_point", "sync")
    ]
    assert are_identical(
        *([envs.reset(seed=0), *run_random_steps(envs, 300)] for envs in vector_envs)
    )


@pytest.mark.parametrize("caves", ["training", "random"])
def test_gpu_steps_match_cpu(size, caves):
    torch = pytest.importorskip("torch")
    cpu, gpu = (
        gym.make_vec(CAVE_ID, size, caves=caves, device=device) for device in ("cpu", "cuda")
    )
    cpu.reset(seed=0), gpu.reset(seed=0)
    for actions in np.random.default_rng(0).integers(3, size=(300, size)):
        actual = gpu.step(torch.as_tensor(actions, device=gpu.unwrapped.gpu.device))
        expected = cpu.step(actions)
        for gpu_array, cpu_array in zip(
            (actual[0]["image"], *actual[1:4]), (expected[0]["image"], *expected[1:4]), strict=True
        ):
            np.testing.assert_allclose(gpu_array.cpu(), cpu_array)


@pytest.mark.parametrize(("ground", "reward"), [("~~", 0), ("$$", 1)])
def test_any_agent_can_end_team_episode_on_goal_or_lava(ground, reward):
    pytest.importorskip("pettingzoo")
    env = gym_atlas.parallel_env(2, problems=[create_corridor(f">. .. {ground}")])
    env.reset(seed=0)
    _, rewards, terminated, _, _ = env.step({"agent_0": LEFT, "agent_1": FORWARD})
    assert list(rewards.values()) == [reward] * 2 and all(terminated.values())


def test_features_missions_and_frames_distinguish_cave_tiles():
    problem = create_corridor(">. ,, ~~ $$ ..")
    env, features = start_episode(problem, observation="features", render_mode="rgb_array")
    front_cells = features[: 25 * 14].reshape(5, 5, 14)[2, 3::-1]
    flags = [{CELL_FEATURES[flag] for flag in np.flatnonzero(cell)} for cell in front_cells]
    assert flags == [{"open door"}, {"wall", "to avoid"}, {"to face"}, set()]
    frames = {env.render().tobytes()}
    for _ in range(2):  # onto moss, and into lava
        env.step(FORWARD)
        frames.add(env.render().tobytes())
    assert len(frames) == 3
    mission = Mission(start_episode(problem)[0], plain=True).reset()[0]["mission"]
    assert mission == "reach a goal" and set(mission.split()) <= set(VOCABULARY)


@pytest.mark.parametrize(
    ("cells", "reason"),
    [(">. ..", "has none"), (">. ~~ $$", "nothing that the agent can get to"), (">~ $$", "lava")],
)
def test_reason_explains_unsolvable_cave(cells, reason):
    solution = solve(create_corridor(cells))
    assert solution.status == "unsolvable" and reason in solution.reason


def is_solvable(problem):
    """Decide solvability by exhaustive search, using the environment's engine."""
    envs = gym.make_vec(CAVE_ID, 6, problems=[problem], autoreset_mode="disabled")
    envs.reset()
    out = StepOutputs.create_empty(6, envs.engine.limits, 5)
    status, grids = envs.engine.env_states[:2]
    stack, visited = [(status[:1].copy(), grids[0].copy())], set()
    while stack:
        status[:], grids[:] = stack.pop()
        status["steps"] = 0
        envs.engine.step(np.arange(6), out)
        if out.success.any():
            return True
        for env_index in np.flatnonzero(~out.terminated):
            key = status[["position", "direction", "pocket", "state"]][env_index].item()
            if (key, grids[env_index].tobytes()) not in visited:
                visited.add((key, grids[env_index].tobytes()))
                stack.append((status[env_index : env_index + 1].copy(), grids[env_index].copy()))
    return False


def test_planner_matches_exhaustive_search():
    tasks = [
        "at_goal",
        "carrying_key then at_goal",
        "at_goal and carrying_ball",
        "at_goal then not at_goal then at_goal",
        "avoid at_goal until front_door",
        "avoid front_key until at_goal",
        "front_door and not at_goal",
        "next_ball_key",
    ]
    rng, solvable_flags = np.random.default_rng(0), []
    for task in map(RewardMachine.parse, tasks * 25):
        problem = Problem(add_cave_tiles(sample_level(rng, 5, 4), rng, 0.7), task)
        solution = solve(problem)
        solvable_flags.append(is_solvable(problem))
        assert solution.status == ("solved" if solvable_flags[-1] else "unsolvable"), problem
    assert 20 < sum(solvable_flags) < 180


def test_expert_solves_exactly_the_random_caves_with_a_safe_path():
    envs = gym.make_vec(CAVE_ID, 300, caves="random")
    envs.reset(seed=0)
    levels, expert = [problem.level for problem in envs.problems], Expert(envs)
    has_ended, has_succeeded = np.zeros((2, envs.num_envs), bool)
    for _ in range(80):
        _, _, terminated, _, infos = envs.step(expert.act())
        assert (terminated == infos["is_success"]).all()
        has_succeeded |= terminated & ~has_ended
        has_ended |= terminated
    reachable_tiles = [
        {level.grid[cell] for cell in compute_path_lengths(level.grid, level.position[::-1])}
        for level in levels
    ]
    assert (
        has_succeeded.tolist() == [GOAL in tiles for tiles in reachable_tiles]
        and not has_succeeded.all()
    )


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_layout_window_is_a_minigrid_pattern(name):
    template, width = TEMPLATES[name]
    expected = {  # MiniGrid's rotations and reflections cover four symmetries at a time
        window.astype(bool).tobytes()
        for variant in (template, template[::-1, ::-1], template.T, template.T[::-1, ::-1])
        for window in make_pattern_catalog_with_rotations(variant.astype(np.int64), width)[
            0
        ].values()
    }
    patterns = Patterns.from_template(template, width)
    assert {window.tobytes() for window in patterns.windows} == expected
    layouts = [
        np.pad(generate_layout(patterns, 13, seed), (0, width - 1), "wrap") for seed in range(3)
    ]
    windows = sliding_window_view(layouts, (width, width), (1, 2)).reshape(-1, width, width)
    assert {window.tobytes() for window in windows} <= expected


def test_adjacencies_match_minigrid():
    patterns = Patterns.from_template(*TEMPLATES["walls"])
    catalogue, offsets = (
        dict(enumerate(patterns.windows.astype(int))),
        [offset[::-1] for offset in NEIGHBOUR_OFFSETS],
    )
    actual = {
        (offsets[direction], first_pattern, second_pattern)
        for (direction, first_pattern, _), bit_set in np.ndenumerate(patterns.neighbours)
        for second_pattern in catalogue
        if bit_set >> second_pattern & 1
    }
    assert actual == set(adjacency_extraction(None, catalogue, list(enumerate(offsets)), (2, 2)))


def test_generate_layout_raises_without_periodic_solution():
    with pytest.raises(ValueError, match="no layout of side 5"):
        generate_layout(Patterns.from_template(np.eye(2, dtype=bool), 2), 5, 0)


@pytest.mark.parametrize(
    ("name", "template_count", "side", "digest"),
    [
        ("training", 4, 15, "b1c426412cdf"),
        ("test", 4, 15, "affcf4ff660f"),
        ("edge", 14, 15, "cc58758b7659"),
        ("hardcore", 18, 45, "02c50c6a1007"),
    ],
)
def test_sets_match_their_config_and_digest(name, template_count, side, digest):
    problems, is_moss_nearer, is_lava_farther = load_problems(f"cave/{name}"), [], []
    assert len(problems) == 2 * template_count and cave.are_caves(problems.batch).all()
    for problem in problems.values():
        grid = problem.level.grid
        (goal,) = map(tuple, np.argwhere(grid == GOAL))
        lengths = compute_path_lengths(grid, goal)
        assert grid.shape == (side, side) and problem.task == cave.TASK
        assert len(lengths) == np.isin(grid, [FLOOR, MOSS, GOAL]).sum()
        del lengths[goal]
        assert lengths[problem.level.position[::-1]] == sorted(lengths.values())[len(lengths) // 2]
        moss_distances = [length for cell, length in lengths.items() if grid[cell] == MOSS]
        min_fraction, max_fraction = (0.05, 0.05) if name == "edge" else (0.1, 0.25)
        assert (
            min_fraction * len(lengths) - 0.51
            <= len(moss_distances)
            <= max_fraction * len(lengths) + 0.51
        )
        is_moss_nearer.append(np.mean(moss_distances) < np.mean(list(lengths.values())))
        lava, walls = (abs(np.argwhere(grid[1:-1, 1:-1] == t) + 1 - goal) for t in (LAVA, WALL))
        is_lava_farther.append(lava.sum(1).mean() > walls.sum(1).mean())
    assert np.mean(is_moss_nearer) > 0.7 and np.mean(is_lava_farther) > 0.5
    content = problems.batch.grids.tobytes() + problems.batch.headers.tobytes()
    assert hashlib.sha256(content).hexdigest()[:12] == digest  # else increment sets.VERSION


def test_set_is_cached_and_rebuilt_if_file_is_corrupt(tmp_path):
    first = load_problems("cave/training")
    (file,) = (tmp_path / "gym-atlas").iterdir()
    inode = file.stat().st_ino
    assert load_problems("cave/training") == first and file.stat().st_ino == inode
    file.write_bytes(file.read_bytes()[:100])
    assert load_problems("cave/training") == first == load_problems(file)


@pytest.mark.parametrize("cache_directory", ["{}/file", "~no-such-user/.cache", "relative"])
def test_set_is_built_once_when_cache_is_not_writable(tmp_path, monkeypatch, cache_directory):
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", cache_directory.format(tmp_path))
    first = load_problems("cave/training")
    assert len(first) == 8 and load_problems("cave/training") is first
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_cave_edits_apply_only_to_caves_and_keep_them_valid():
    caves = list(load_problems("cave/training").values())
    space, rng = AtlasSpace(problems=[FETCH, *caves]), np.random.default_rng(0)
    problems, used_edits = space.pack([FETCH, *caves]), [set(), set()]
    for _ in range(100):
        problems, edits = space.edit_problems(problems, EditSettings(count=(5, 5)), rng)
        for names, rows in zip(used_edits, (edits[:1], edits[1:]), strict=True):
            names.update(space.edits[edit - 1] for edit in rows[rows > 0])
    assert used_edits[1] == set(CAVE_EDITS) and not used_edits[0] & used_edits[1]
    for child, parent in zip(space.unpack(space.checked(problems))[1:], caves, strict=True):
        grid = child.level.grid
        assert child.task == cave.TASK and child != parent and (grid == GOAL).sum() == 1
        assert grid[child.level.position[::-1]] in (FLOOR, MOSS)
    simplest = AtlasSpace(problems=caves).simplest().sample(5, rng)["grids"][:, 1:14, 1:14]
    assert ((simplest != FLOOR).sum((1, 2)) == 1).all()


def test_hindsight_ignores_observations_from_lava():
    space, rng = AtlasSpace(), np.random.default_rng(0)
    problems = space.pack(
        [create_corridor(f">. {ground} kr", "front_ball") for ground in ("~~", ",,")]
    )
    actions = np.array([[DROP, FORWARD]] * 2)
    _, edits = space.relabel_rollouts(problems, actions, np.array([2, 2]), HINDSIGHT_EDITS, rng)
    assert (edits > 0).tolist() == [False, True]


def test_saved_run_resumes_exactly(tmp_path):
    original, resumed = (
        HindsightRelabel(Mutation(gym.make_vec(CAVE_ID, 32), score="learnability", warm_up=8))
        for _ in range(2)
    )
    original.reset(seed=0)
    run_random_steps(original, 100)
    while not original.unwrapped.engine.env_states.status["is_burnt"].any():
        original.step(np.full(32, FORWARD))
    original.save(tmp_path / "run.npz")
    resumed.load(tmp_path / "run.npz")
    assert are_identical(run_random_steps(original, 100), run_random_steps(resumed, 100))


def test_evaluation_returns_use_size_dependent_step_limit():
    def move_forward(observations, is_first):
        return np.full(len(is_first), FORWARD)

    problems = {"won": create_corridor(">. ,, $$"), "lost": create_corridor(">. ~~ $$")}
    result = evaluate(move_forward, problems, 2)
    assert result.returns == {"won": 1 - 0.9 * 2 / 250, "lost": 0} and result.mean == 0.5
    assert set(cave.settings_for(load_problems("cave/hardcore").batch).values()) == {2250}
    assert cave.settings_for(ProblemBatch.pack([FETCH, problems["won"]])) == {}


@pytest.mark.parametrize("settings", [{}, {"chart": True}, {"network": "paper", "width": 8}])
def test_every_network_distinguishes_cave_tiles(settings, float32):
    pytest.importorskip("torch")
    from gym_atlas.baselines.actor import Actor
    from gym_atlas.baselines.networks import make_agent
    from gym_atlas.baselines.networks.base import AgentConfig

    problems = [create_corridor(f">. {cell} ..") for cell in ("..", "##", ",,", "~~", "$$")]
    observations, _ = gym.make_vec(CAVE_ID, 5).reset(options={"problems": problems})
    actor = Actor(make_agent(AgentConfig(**settings), 5), 5)
    actor.select_actions(observations, np.ones(5, bool))
    assert len(actor.memory.round(decimals=5).unique(dim=0)) == 5


def test_visit_memory_crosses_moss_and_grid_map_has_no_route_over_lava():
    pytest.importorskip("torch")
    from gym_atlas.baselines.memory.grid_map.route_features import (
        NUM_ROUTE_FEATURES,
        ROUTE_TARGETS,
        GridMap,
    )
    from gym_atlas.baselines.memory.visit_memory import VisitMemory

    problems = [create_corridor(f">. {cell} $$") for cell in (",,", "~~", "##")]
    observations, _ = gym.make_vec(CAVE_ID, 3).reset(options={"problems": problems})
    visit_memory = VisitMemory(3, 5, NUM_ROUTE_FEATURES)
    marked_view, auxiliary_features = visit_memory.record_observation(
        observations, np.ones(3, bool)
    )
    GridMap(3).add_route_features(observations, visit_memory.view, marked_view, auxiliary_features)
    assert auxiliary_features[:, 2 * 25 + 6 * ROUTE_TARGETS.index("to reach")].tolist() == [1, 0, 0]
    visit_memory.record_actions(np.full(3, FORWARD))
    assert visit_memory.visit_state.position[[0, 2]].tolist() == [1, 0]


def test_the_preset_trains_on_caves(tmp_path):
    pytest.importorskip("torch")
    from gym_atlas.baselines.presets import PRESETS
    from gym_atlas.baselines.training.trainer import Trainer

    trainer = Trainer(replace(PRESETS["cave"], envs=16, rollout_steps=8, steps=128))
    assert np.isfinite(trainer.run_iteration()["value_loss"])
    assert {problem.task for problem in trainer.envs.unwrapped.problems} == {cave.TASK}
