"""Multi-agent environments: the dynamics, PettingZoo's API checks, and curricula."""

import copy
import pickle
import warnings
from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from cases import (
    CORRIDOR,
    DROP,
    ENV_ID,
    FETCH,
    FORWARD,
    LEFT,
    PICK_UP,
    RIGHT,
    TOGGLE,
    UNSOLVABLE_TASK,
    are_identical,
    run_python,
    sample_level,
)
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec
from team_model import EMPTY, TeamModel, list_pattern_names

from gym_atlas import Level, Problem, RewardMachine, aec_env, parallel_env, rendering, solve
from gym_atlas.levels.tiles import FLOOR
from gym_atlas.observations import features
from gym_atlas.storage.archives import load_arrays, save_arrays
from gym_atlas.tasks.propositions import NAMES
from gym_atlas.wrappers import (
    AtlasSpace,
    CurriculumWrapper,
    HindsightRelabel,
    LevelReplay,
    Mutation,
    SeedSpace,
    SharedCurriculum,
    TeamSpace,
)
from gym_atlas.wrappers.curricula import ACCEL, PLR, SFL, DomainRandomisation

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "The old environment creation API")  # its own tests use it
    from pettingzoo import test as checkers
    from pettingzoo.test.state_test import state_test

WAIT = DROP  # a no-op while the agent carries nothing
TWO_AGENT_PROBLEM = Problem(
    Level.parse("""
        ## ## ## ##
        ## >. kr ##
        ## .. ob ##
        ## ## ## ##"""),
    RewardMachine([(0, 1, ["carrying_key", "carrying_ball"], 1.0)]),
)
SHORT_EPISODE_KWARGS = {"rooms": 1, "task_length": (1, 2), "max_episode_steps": 12}


def start_team_env(level, num_agents=2, task=UNSOLVABLE_TASK, **keywords):
    env = parallel_env(num_agents, problems=[Problem(Level.parse(level), task)], **keywords)
    env.reset(seed=0)
    return env


def step_agents(env, *actions):
    return env.step(dict(zip(env.agents, actions, strict=True)))


def get_positions(env):
    return [level.position for level in env.levels().values()]


def run_team_steps(env, steps, seed=0):
    """Take random actions, and return every reset result, step result and global state."""
    results = []
    for actions in np.random.default_rng(seed).integers(6, size=(steps, env.max_num_agents)):
        if not env.agents:
            results.append(env.reset())
        results += [step_agents(env, *actions), env.state()]
    return results


# Dynamics


def sample_problem(rng):
    """Sample a small, cluttered level, and a cyclic reward machine over its objects."""
    level = sample_level(rng, *rng.integers(5, 8, size=2))
    encodings = TeamModel(Problem(level, UNSOLVABLE_TASK), 1, 3).grid.values()
    names = sorted(
        {name for encoding in encodings for name in list_pattern_names(encoding)} | {"key", "ball"}
    )
    propositions = [f"{factory}_{name}" for factory in ("front", "carrying") for name in names] * 4
    propositions = sorted(set(NAMES) & {f"next_{a}_{b}" for a in names for b in names})[::3] + [
        name for name in propositions if name in NAMES
    ]
    edges = []
    for source, target in rng.choice([0, 2, 3], size=(9, 2)).tolist():
        signs = rng.choice(["", "", "-"], size=rng.integers(1, 4))
        literals = [sign + rng.choice(propositions) for sign in signs]
        edges.append((source, target, literals, source - target / 4))
    return Problem(level, RewardMachine(edges))


def test_random_steps_match_the_reference_model():
    rng, events = np.random.default_rng(0), Counter()
    teams = [(2, 5), (3, 3), (8, 5), (4, 7)]
    envs = {team: parallel_env(team[0], view_size=team[1]) for team in teams}
    for episode in range(160):
        (size, view), problem = teams[episode % len(teams)], sample_problem(rng)
        if (problem.level.grid == FLOOR).sum() < size:
            continue
        env, model = envs[size, view], TeamModel(problem, size, view)
        observations, _ = env.reset(options={"problem": problem})
        for _ in range(60):
            for agent, observation in zip(model.agents, observations.values(), strict=True):
                assert observation["image"].tolist() == model.image(agent)
                assert observation["teammates"].tolist() == model.teammates(agent)
                assert (observation["direction"], observation["rm_state"]) == (
                    agent.direction,
                    model.state,
                )
            actions = rng.choice([LEFT, LEFT, RIGHT, FORWARD, PICK_UP, PICK_UP, DROP, TOGGLE], size)
            if (
                len({agent.get_relative_cell(1) for agent in model.agents}) < size
                and rng.random() < 0.7
            ):
                actions[:] = rng.choice([FORWARD, PICK_UP, DROP, DROP, TOGGLE])  # to force a tie
            observations, rewards, *_ = step_agents(env, *actions)
            assert rewards == dict.fromkeys(env.agents, model.step(actions.tolist()))

        assert env.labels() == set(NAMES) & set().union(*map(model.labels, model.agents))
        assert get_positions(env) == [agent.cell for agent in model.agents]
        state = gym.spaces.unflatten(env.state_parts, env.state())
        assert {cell: tuple(state["grid"][cell]) for cell in model.grid} == model.grid
        poses = [[*agent.cell, agent.direction, *agent.pocket[:2]] for agent in model.agents]
        assert state["agents"].tolist() == poses
        for key in ("rm_edges", "rm_literals", "rm_rewards", "rm_state"):
            assert (state[key] == observations["agent_1"][key]).all()
        events += model.events

    conflicts = [("occupied", action) for action in (FORWARD, DROP, TOGGLE)]
    conflicts += [("contested", action) for action in (FORWARD, PICK_UP, DROP, TOGGLE)]
    assert set(events) == {*conflicts, "fired", "fired together", "held back by another"}


def test_teammates_start_on_the_nearest_floor_and_prefer_reachable_cells():
    level = """
        ## ## ## ## ## ## ##
        ## .. xr >. +b .. ##
        ## ## ## .. ## .. ##
        ## ## ## ## ## ## ##
        pocket: kr"""
    env = start_team_env(level, 5)
    assert get_positions(env) == [(3, 1), (3, 2), (5, 1), (5, 2), (1, 1)]
    assert [agent_level.pocket == FLOOR for agent_level in env.levels().values()] == [
        False,
        *[True] * 4,
    ]


def test_agents_cannot_swap_or_enter_a_cell_being_vacated():
    env = start_team_env("## ## ## ## ##\n## >. .. .. ##\n## ## ## ## ##")
    step_agents(env, FORWARD, FORWARD)
    assert get_positions(env) == [(1, 1), (3, 1)]
    step_agents(env, WAIT, LEFT), step_agents(env, WAIT, LEFT)
    step_agents(env, FORWARD, FORWARD)  # into one cell
    assert get_positions(env) == [(2, 1), (3, 1)]
    step_agents(env, FORWARD, FORWARD)
    assert get_positions(env) == [(2, 1), (3, 1)]


def test_door_toggles_once_per_step_and_not_while_occupied():
    env = start_team_env("## ## ## ## ##\n## >. -r .. ##\n## ## ## ## ##")
    step_agents(env, WAIT, LEFT), step_agents(env, WAIT, LEFT)
    step_agents(env, TOGGLE, TOGGLE)
    assert "front_door_open" in env.labels()
    step_agents(env, WAIT, FORWARD), step_agents(env, TOGGLE, WAIT)
    assert "front_door_open" in env.labels() and get_positions(env) == [(1, 1), (2, 1)]


def test_team_solves_a_problem_unsolvable_for_one_agent():
    assert solve(TWO_AGENT_PROBLEM).status == "unsolvable"
    env = parallel_env(2, problems=[TWO_AGENT_PROBLEM], reward="edge")
    env.reset()
    _, rewards, terminated, truncated, infos = step_agents(env, PICK_UP, PICK_UP)
    assert rewards == {"agent_0": 1.25, "agent_1": 1.25} and env.agents == []
    assert all(terminated.values()) and not any(truncated.values())
    assert infos == {agent: {"is_success": True} for agent in env.possible_agents}


def test_transition_at_reset_uses_the_labels_of_every_agent():
    level = str(TWO_AGENT_PROBLEM.level)
    blocked_task = RewardMachine([(0, 1, ["front_key", "-front_ball"], 1.0)])
    assert not step_agents(start_team_env(level, task=blocked_task), WAIT, WAIT)[2]["agent_0"]
    env = start_team_env(level, task=RewardMachine.parse("front_ball"))
    assert [per_agent["agent_0"] for per_agent in step_agents(env, LEFT, LEFT)[1:3]] == [0.0, True]


def test_sampled_problems_fit_the_team_and_start_in_the_initial_state():
    env = parallel_env(12, rooms=1, objects=(10, 20), task_length=1)
    for seed in range(200):
        assert env.reset(seed=seed)[0]["agent_0"]["rm_state"] == 0
        assert (env.problem.level.grid == FLOOR).sum() >= len(set(get_positions(env))) == 12


@pytest.mark.parametrize(
    "keywords",
    [
        {"max_episode_steps": 30, "rooms": 1, "task_length": 1},
        {"max_episode_steps": 50, "observation": "features", "reward": "potential", "view_size": 7},
        {"max_episode_steps": 50, "task_kind": "mixed", "reward": "edge", "sampler": "task"},
        {"problems": [FETCH, TWO_AGENT_PROBLEM], "end_on_dead_state": True, "render_mode": "ansi"},
    ],
)
def test_one_agent_equals_the_gymnasium_environment(keywords):
    team, single_env = parallel_env(1, **keywords), gym.make(ENV_ID, **keywords)
    assert team.observation_space("agent_0") == single_env.observation_space
    assert team.action_space("agent_0") == single_env.action_space

    def assert_same_result(team_result, single_result):
        assert are_identical(
            tuple(per_agent["agent_0"] for per_agent in team_result), single_result
        )

    assert_same_result(team.reset(seed=5), single_env.reset(seed=5))
    for action in np.random.default_rng(0).integers(6, size=1200):
        assert_same_result(step_agents(team, action), single_env.step(action))
        if not team.agents:
            assert_same_result(team.reset(), single_env.reset())
    assert (team.problem, team.labels()) == (
        single_env.unwrapped.problem,
        single_env.unwrapped.labels(),
    )
    assert not team.render_mode or team.render() == single_env.render()


def test_features_are_single_agent_features_plus_teammate_flags():
    keywords = {"rooms": 1, "objects": 12, "max_episode_steps": 40}
    dict_env, features_env = (
        parallel_env(4, **keywords),
        parallel_env(4, observation="features", **keywords),
    )
    dict_env.reset(seed=0), features_env.reset(seed=0)
    counts = np.zeros(6)
    for actions in np.random.default_rng(0).integers(6, size=(600, 4)):
        if not dict_env.agents:
            dict_env.reset(), features_env.reset()
        observation, row = (
            step_agents(dict_env, *actions)[0]["agent_2"],
            step_agents(features_env, *actions)[0]["agent_2"],
        )
        edges = [
            edge for edge in dict_env.problem.task.edges if edge.source == observation["rm_state"]
        ]
        literals = {name for edge in edges for name in edge.literals}
        flags = [
            [kind > 0 and heading == direction for direction in range(4)]
            + [
                kind > EMPTY[0],
                any(f"carrying_{p}" in literals for p in list_pattern_names((kind, colour, 0))),
            ]
            for kind, colour, heading in observation["teammates"].reshape(-1, 3).tolist()
        ]
        assert row.tolist() == [*features(observation), *np.ravel(flags)]
        counts += np.sum(flags, axis=0)
    assert counts[:5].all() and features_env.observation_space("agent_2").contains(row)

    env = parallel_env(2, problems=[TWO_AGENT_PROBLEM], observation="features")
    env.reset()
    right_cell_flags = step_agents(env, WAIT, PICK_UP)[0]["agent_0"][361:].reshape(5, 5, 6)[3, 4]
    assert right_cell_flags.tolist() == [1, 0, 0, 0, 1, 1]


# PettingZoo's checks


@pytest.mark.filterwarnings("ignore:Observation is not a NumPy array")
@pytest.mark.filterwarnings("ignore:Observation space for each agent probably should be")
@pytest.mark.parametrize("wrap", [None, Mutation], ids=["bare", "Mutation"])
@pytest.mark.parametrize(
    ("size", "observation"), [(1, "dict"), (2, "dict"), (11, "features")], ids=str
)
def test_pettingzoo_api_checks_pass(size, observation, wrap):
    def make_env(factory=parallel_env):
        env = factory(size, observation=observation, **SHORT_EPISODE_KWARGS)
        return wrap(env) if wrap else env

    def make_aec_env():
        return parallel_to_aec(make_env()) if wrap else make_env(aec_env)

    checkers.parallel_api_test(make_env())
    checkers.parallel_seed_test(make_env)
    checkers.api_test(make_aec_env())
    checkers.seed_test(make_aec_env)
    state_test(make_aec_env(), make_env(), num_cycles=20)


def test_aec_env_matches_parallel_env_and_rejects_invalid_actions_immediately():
    aec, parallel = aec_env(3, **SHORT_EPISODE_KWARGS), parallel_env(3, **SHORT_EPISODE_KWARGS)
    aec.reset(seed=1), parallel.reset(seed=1)
    for actions in np.random.default_rng(0).integers(6, size=(12, 3)):
        for action in actions:
            with pytest.raises(ValueError, match=f"got 6 for {aec.agent_selection}"):
                aec.step(6)
            aec.step(action)
        assert are_identical(
            aec.last(), tuple(per_agent["agent_0"] for per_agent in step_agents(parallel, *actions))
        )
        if not parallel.agents:
            break
    assert are_identical(aec.state(), parallel.state())


def test_results_are_never_overwritten_or_shared_between_agents():
    env = parallel_env(2, **SHORT_EPISODE_KWARGS)
    results = [env.reset(seed=0), *run_team_steps(env, 5)]
    snapshot = copy.deepcopy(results)
    run_team_steps(env, 30, seed=1)
    assert are_identical(results, snapshot)
    first, second = results[0][0].values()
    assert not any(np.shares_memory(first[key], second[key]) for key in first)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: Mutation(LevelReplay(env), warm_up=4)]
)
def test_copy_resumes_identically(clone, wrap):
    env = wrap(parallel_env(3, observation="features", **SHORT_EPISODE_KWARGS))
    env.reset(seed=0), run_team_steps(env, 65)
    env_copy = clone(env)
    assert are_identical(run_team_steps(env_copy, 80), run_team_steps(env, 80))


def test_aec_env_can_be_pickled_between_agent_turns():
    env = aec_env(2)
    env.reset(seed=0), env.step(FORWARD)
    env_copy = pickle.loads(pickle.dumps(env))
    env.step(RIGHT), env_copy.step(RIGHT)
    assert are_identical(env_copy.last(), env.last()) and are_identical(
        env_copy.state(), env.state()
    )


def test_pettingzoo_is_imported_only_for_a_team():
    script = """
        import sys
        sys.modules["pettingzoo"] = None
        import gym_atlas, gym_atlas.wrappers
        try:
            gym_atlas.parallel_env(2)
        except ImportError as error:
            print(error)"""
    assert "pip install '.[pettingzoo]'" in run_python(script)


# Rendering


def test_text_shows_every_agent():
    env = start_team_env(str(TWO_AGENT_PROBLEM.level), render_mode="ansi")
    step_agents(env, RIGHT, PICK_UP)
    assert env.render().splitlines()[1:6] == [
        "## v. kr ##",
        "## >. .. ##",
        "## ## ## ##",
        "agent_0: x=1, y=1, carrying nothing",
        "agent_1: x=1, y=2, carrying blue ball",
    ]


def test_frames_show_every_agent_and_its_carried_object(monkeypatch):
    env = parallel_env(3, render_mode="rgb_array")
    env.reset(seed=3)
    frame, (first, *others) = env.render(), env.levels().values()
    draw = partial(rendering.picture, Problem(first, env.problem.task), grid_size=19)
    assert are_identical(frame, draw(teammates=others)) and frame.shape == draw().shape

    def count_red_pixels(picture):
        grid_image = picture[:, :480].astype(int)
        return (grid_image[..., 0] - grid_image[..., 1:].max(axis=2) > 150).sum()

    assert (
        count_red_pixels(draw())
        < count_red_pixels(draw(teammates=others[:1]))
        < count_red_pixels(frame)
    )
    carrying_agent = Level(
        first.grid, others[1].position, others[1].direction, TWO_AGENT_PROBLEM.level.grid[2, 2]
    )
    assert not are_identical(draw(teammates=[others[0], carrying_agent]), frame)
    with pytest.raises(ValueError, match="each teammate must be a Level with the problem's grid"):
        draw(teammates=[CORRIDOR])

    shown_frames = []
    monkeypatch.setattr(rendering.Window, "show", lambda _, pixels: shown_frames.append(pixels))
    env = parallel_env(3, render_mode="human")
    env.reset(seed=3), step_agents(env, LEFT, LEFT, LEFT), env.close()
    assert len(shown_frames) == 2 and are_identical(shown_frames[0], frame)


# Invalid input


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        *(
            ({"num_agents": invalid}, "num_agents must be an integer")
            for invalid in (0, 2.0, True, "2")
        ),
        ({"num_agents": 25}, "rooms=1 has free cells for at most 24 agents, got num_agents=25"),
        ({"num_agents": 10**9, "rooms": 9}, "at most 224 agents"),
        ({"num_agents": 3, "problems": [FETCH]}, "only 2 free cells, too few for num_agents=3"),
        ({"max_episode_steps": 0}, "max_episode_steps must be an integer"),
        ({"n_agents": 2}, "unknown keyword 'n_agents'"),
    ],
)
def test_invalid_keywords_raise(keywords, message):
    with pytest.raises(ValueError, match=message):
        parallel_env(**keywords)


def test_reset_raises_when_no_sampled_level_has_enough_free_cells():
    with pytest.raises(ValueError, match="free cells for num_agents=8"):
        parallel_env(8, rooms=1, objects=20).reset()


def test_the_first_agents_doorway_is_a_free_cell():
    level = "## ## ## ##\n## >r .. ##\n## ## ## ##"
    assert get_positions(start_team_env(level)) == [(1, 1), (2, 1)]
    with pytest.raises(ValueError, match="only 2 free cells"):
        start_team_env(level, 3)


@pytest.mark.parametrize("wrap", [lambda env: env, LevelReplay])
def test_invalid_calls_leave_the_state_unchanged(wrap):
    env, partial_actions = (
        wrap(parallel_env(3, **SHORT_EPISODE_KWARGS)),
        {"agent_0": 2, "agent_1": 2},
    )
    for call in (env.state, env.render, env.levels, env.labels, partial(env.step, partial_actions)):
        with pytest.raises(gym.error.ResetNeeded):
            call()
    env.reset(seed=0)
    env_copy = copy.deepcopy(env)
    for actions, message in [
        (partial_actions, "no action for agent_2"),
        (partial_actions | {"agent_3": 0}, "unknown agent 'agent_3'"),
        (partial_actions | {"agent_2": 0, 7: 0}, "unknown agent 7"),
        ([0, 0, 0], "must be a dict by agent"),
        *(
            (partial_actions | {"agent_2": invalid}, "from 0 to 5, got .* for agent_2")
            for invalid in (6, -1, 2**70, 1.0, None, "2", np.array([1, 2]))
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            env.step(actions)
    for arguments, message in [
        ({"seed": 4, "options": {"problem": FETCH}}, "only 2 free cells"),
        ({"options": {"problme": FETCH}}, "did you mean 'problem'"),
        ({"options": 1}, "options must be a dict"),
        ({"seed": -1}, "a seed must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.reset(**arguments)
    assert are_identical(run_team_steps(env, 30), run_team_steps(env_copy, 30))

    while env.agents:
        step_agents(env, LEFT, LEFT, LEFT)
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})


# Curricula


class RecordingCurriculum(DomainRandomisation):
    needs = frozenset({"rewards", "values"})

    def __init__(self):
        super().__init__()
        self.reported = []

    def update(self, episodes):
        self.reported.append(episodes)


def test_curriculum_receives_each_team_episode_once():
    env = CurriculumWrapper(
        parallel_env(2, problems=[TWO_AGENT_PROBLEM], reward="edge"), RecordingCurriculum()
    )
    assert isinstance(env, ParallelEnv)
    _, infos = env.reset(seed=0)
    step_agents(env, PICK_UP, WAIT)
    labels = {"is_success": True, "train": True, "problem_id": infos["agent_0"]["problem_id"]}
    assert step_agents(env, LEFT, PICK_UP)[4] == {"agent_0": labels, "agent_1": labels}
    env.report_values([[0.0, 1.0], [1.0, 2.0]])

    (reported,) = env.curriculum.reported
    assert reported.draws.ids.tolist() == [labels["problem_id"]]
    assert [reported.returns, reported.lengths, reported.successes, reported.terminated] == [
        1,
        2,
        1,
        True,
    ]
    assert (reported.rewards.tolist(), reported.values.tolist()) == ([[0, 1.25]], [[0.5, 1.5]])


def test_one_agent_curriculum_matches_the_gymnasium_environment():
    team = Mutation(parallel_env(1, **SHORT_EPISODE_KWARGS), warm_up=8)
    single_env = Mutation(gym.make(ENV_ID, **SHORT_EPISODE_KWARGS), warm_up=8)
    team.reset(seed=0), single_env.reset(seed=0)
    for action in np.random.default_rng(0).integers(6, size=600):
        assert are_identical(
            tuple(per_agent["agent_0"] for per_agent in step_agents(team, action)),
            single_env.step(action),
        )
        if not team.agents:
            team.reset(), single_env.reset()
    assert team.stats() == single_env.stats() and team.stats()["size"] > 8


@pytest.mark.parametrize("settings", [{}, {"from_scratch": True}, {"screen": False}], ids=str)
def test_mutation_generates_only_problems_valid_for_the_team(settings):
    env = parallel_env(22, rooms=1, task_length=1, max_episode_steps=3)
    edits = ["add_object", "add_wall", "retarget", "add_avoidance"]
    mutation_settings = {
        "warm_up": 4,
        "replay": 0.2,
        "solved_parents": False,
        "edits_per_child": (1, 3),
    }
    env = Mutation(env, edits=edits, **mutation_settings, **settings)
    for episode in range(120):
        assert env.reset(seed=None if episode else 0)[0]["agent_0"]["rm_state"] != 1
        run_team_steps(env, 1, seed=episode)
    assert env.stats()["edits/add_object"] > 0


def test_supplied_team_problems_are_not_filtered_by_the_planner():
    env = LevelReplay(
        parallel_env(2, problems=[FETCH, TWO_AGENT_PROBLEM], max_episode_steps=5), warm_up=4
    )
    env.reset(seed=0), run_team_steps(env, 100)
    assert set(env.curriculum.problems()) == {FETCH, TWO_AGENT_PROBLEM}


def test_default_team_score_does_not_use_the_planner():
    make_env = partial(parallel_env, 2, **SHORT_EPISODE_KWARGS)
    assert LevelReplay(make_env()).curriculum.settings.score == "learnability"
    assert CurriculumWrapper(make_env(), ACCEL()).curriculum.settings.score == "learnability"

    env = LevelReplay(parallel_env(2, problems=[FETCH], max_episode_steps=6), score="regret")
    env.reset(seed=0)
    while env.agents:
        step_agents(env, WAIT, WAIT)
    assert env.stats()["score"] == pytest.approx(0.99 ** (len(solve(FETCH).actions) - 1))


def test_stacked_wrappers_keep_the_curriculum_methods():
    inner = LevelReplay(parallel_env(2, **SHORT_EPISODE_KWARGS), warm_up=4, robust=True)
    env = Mutation(BaseParallelWrapper(inner), capacity=50)
    assert env.curriculum is inner.curriculum and env.curriculum.settings.mutation > 0
    assert not env.reset(seed=0)[1]["agent_1"]["train"]
    episode_count = 20
    for _ in range(episode_count):
        env.reset(), step_agents(env, LEFT, LEFT)
    env.reset()  # scores the last episode as truncated
    assert env.stats()["episodes"] == episode_count

    env.eval()
    assert env.reset()[1]["agent_0"]["problem_id"] == -1
    run_team_steps(env, 30), env.train()
    assert env.reset(options={"problem": FETCH})[1]["agent_0"]["problem_id"] == -1
    assert env.problem == FETCH and env.stats()["episodes"] == episode_count
    assert env.reset()[1]["agent_0"]["problem_id"] >= 0


def test_scout_evaluates_candidates_with_a_team_policy():
    env = CurriculumWrapper(
        parallel_env(2, **SHORT_EPISODE_KWARGS), SFL(scouted=True, capacity=4, candidates=6)
    )
    env.reset(seed=0)
    rng = np.random.default_rng(0)

    def policy(observations, is_first):
        assert observations["agent_1"]["teammates"].shape == (len(is_first), 5, 5, 3)
        return {agent: rng.integers(6, size=len(is_first)) for agent in observations}

    env.scout(policy, episodes=24)
    assert env.stats()["size"] == 4


def test_explicit_space_must_match_the_agent_count():
    for space in (AtlasSpace(rooms=2), TeamSpace(3, rooms=2)):
        with pytest.raises(ValueError, match=r"TeamSpace\(2, "):
            CurriculumWrapper(parallel_env(2), ACCEL(space))
    env = CurriculumWrapper(parallel_env(2), ACCEL(TeamSpace(2, rooms=2)))
    assert env.curriculum.settings.score == "learnability"


def test_teams_share_a_curriculum():
    with SharedCurriculum(PLR()) as shared:
        for seed in range(2):
            env = CurriculumWrapper(parallel_env(2, **SHORT_EPISODE_KWARGS), shared)
            env.reset(seed=seed)
            while env.agents:
                step_agents(env, LEFT, RIGHT)
        assert shared.stats()["episodes"] == 2


class SeedRewardEnv(ParallelEnv):
    """A third-party environment: one agent exits per step, with a reward equal to the seed."""

    possible_agents = ("first", "second")

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.exit_reward = list(self.possible_agents), seed
        return dict.fromkeys(self.agents, seed), {agent: {} for agent in self.agents}

    def step(self, actions):
        exiting_agent, *self.agents = self.agents
        ended = {agent: agent == exiting_agent for agent in actions}
        rewards = {agent: self.exit_reward * ended[agent] for agent in actions}
        return actions, rewards, ended, dict.fromkeys(actions, False), {a: {} for a in actions}


def test_any_parallel_environment_replays_its_seeds_and_is_scored_by_its_mean_reward():
    env = LevelReplay(
        SeedRewardEnv(), space=SeedSpace(3), score=lambda episodes, _: episodes.returns
    )
    for episode in range(20):
        env.reset(seed=None if episode else 0)
        step_agents(env, 0, 0), step_agents(env, 0)
    assert env.curriculum.problems() == [2, 1, 0]
    assert (env.stats()["episodes"], env.stats()["score"]) == (20, 1.5)


def test_unsupported_wrappers_raise_with_the_reason():
    env = LevelReplay(parallel_env(2, **SHORT_EPISODE_KWARGS))
    for wrap in (HindsightRelabel, partial(Mutation, hindsight=0.5)):
        for inner in (env, env.unwrapped):
            with pytest.raises(ValueError, match="hindsight cannot relabel a team's episodes"):
                wrap(inner)
    assert not env.curriculum.settings.hindsight and not env.curriculum.settings.mutation
    with pytest.raises(ValueError, match="has a curriculum already"):
        CurriculumWrapper(env, PLR())
    with pytest.raises(ValueError, match="expected a Curriculum"):
        CurriculumWrapper(env.unwrapped, PLR)
    with pytest.raises(ValueError, match="needs PettingZoo's parallel form"):
        LevelReplay(aec_env(2))


@pytest.mark.parametrize("steps", [5, 12, 100])
def test_saved_run_resumes_identically(steps, tmp_path):
    env, other = (Mutation(parallel_env(3, **SHORT_EPISODE_KWARGS), warm_up=4) for _ in range(2))
    env.reset(seed=0), run_team_steps(env, steps)
    env.save(tmp_path / "run"), other.load(tmp_path / "run")
    assert are_identical(other.state(), env.state()) and other.agents == env.agents
    assert (
        are_identical(run_team_steps(other, 100), run_team_steps(env, 100))
        and other.stats() == env.stats()
    )


def test_loading_an_invalid_run_leaves_the_state_unchanged(tmp_path):
    env, path = LevelReplay(parallel_env(3, **SHORT_EPISODE_KWARGS)), tmp_path / "run"
    env.reset(seed=0), env.save(path), run_team_steps(env, 5)
    arrays, _ = load_arrays(path, "team run", 1)
    env_copy, poses = copy.deepcopy(env), arrays["poses"]
    for invalid, message in [
        (poses[:2], "saved with 2 agents, not 3"),
        (poses[[0, 1, 1]], "have the same position"),
        (poses + np.array([99, 0, 0, 0]), "the agent's x must be"),
        (poses * np.array([0, 1, 1, 1]), "cannot stand on the wall"),
        (poses + np.array([0, 0, 0, 200]), "pocket must be"),
    ]:
        save_arrays(path, "team run", 1, arrays | {"poses": invalid}, {})
        with pytest.raises(ValueError, match=message):
            env.load(path)
    assert are_identical(run_team_steps(env, 30), run_team_steps(env_copy, 30))
    with pytest.raises(ValueError, match="team run"):
        LevelReplay(gym.make(ENV_ID, **SHORT_EPISODE_KWARGS)).load(path)
