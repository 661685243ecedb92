"""Every challenge problem can be solved from what the agent sees, and needs its group's skill."""

from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas import Problem, RewardMachine, load_problems
from gym_atlas.levels import tiles
from gym_atlas.planner import DEFAULT_BUDGET, SOLVED, UNSOLVABLE, Planner
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.suites import SKILLS
from gym_atlas.tasks import propositions
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.graph import find_live_states

PROBLEMS = load_problems("challenge")
LARGE_LIMITS = Limits(max_states=12, max_edges=80)


def parametrize_skill(skill):
    return pytest.mark.parametrize("name", [n for n in PROBLEMS if n.startswith(f"{skill}/")])


@cache
def get_planner(budget):
    return Planner(LARGE_LIMITS, budget=budget)


def find_plan(level, edges, budget=DEFAULT_BUDGET, max_steps=512):
    """Return the planner's status and actions."""
    jobs = get_planner(budget).create_jobs(1)
    jobs["max_steps"] = max_steps
    plans = get_planner(budget).solve_jobs(
        ProblemBatch.pack(Problem(level, RewardMachine(edges))), [0], jobs
    )
    return plans.status[0], plans.actions[0].tolist()


def find_shortest_plan(level, edges):
    """Ask for a shorter plan until the planner finds none."""
    best = find_plan(level, edges)[1]
    while len(best) > 1 and (shorter := find_plan(level, edges, max_steps=len(best) - 1)[1]):
        best = shorter
    assert best
    return best


class Episode:
    def __init__(self, problem):
        self.env = gym.make("Atlas-MultiRoom-v0", problems=[problem], end_on_dead_state=True)
        self.state = self.env.reset(seed=0)[0]["rm_state"]
        self.edges, self.is_done = problem.task.edges, False
        self.live_states = find_live_states(self.edges)

    @property
    def level(self):
        return self.env.unwrapped.level

    def run_actions(self, actions):
        for action in actions:
            if not self.is_done:
                observation, _, terminated, truncated, _ = self.env.step(action)
                self.state, self.is_done = observation["rm_state"], terminated or truncated
        return self.state

    def get_remaining_edges(self):
        """Return the edges of the task, with the current state as the start."""
        swap = {START: self.state, self.state: START}
        return [(swap.get(a, a), swap.get(b, b), literals) for a, b, literals, _ in self.edges]


def get_referenced_tiles(task):
    numbers = [abs(propositions.encode_literal(x)) for edge in task.edges for x in edge.literals]
    masks = propositions.FIRST_TILES[numbers] | propositions.SECOND_TILES[numbers]
    return int(np.bitwise_or.reduce(masks))


def replace_with_walls(level, mask):
    return replace(level, grid=np.where(is_in_mask(level.grid, mask), tiles.WALL, level.grid))


def is_in_mask(grid, mask):
    return np.isin(grid, tiles.list_tiles(mask))


def get_view_mask(level):
    dx, dy = [(1, 0), (0, 1), (-1, 0), (0, -1)][level.direction]
    y, x = np.indices(level.grid.shape) - np.array(level.position)[::-1, None, None]
    forward_offset, lateral_offset = x * dx + y * dy, x * dy - y * dx
    return (forward_offset >= 0) & (forward_offset < 5) & (abs(lateral_offset) <= 2)


def test_suite_is_the_union_of_its_groups():
    groups = [load_problems(f"challenge/{skill}") for skill in SKILLS]
    assert [item for skill_problems in groups for item in skill_problems.items()] == list(
        PROBLEMS.items()
    )
    assert [len(skill_problems) for skill_problems in groups] == [15] * 7
    assert len({p.level.grid.tobytes() for p in PROBLEMS.values()}) == len(PROBLEMS)
    Limits().check_fits(ProblemBatch.pack(PROBLEMS).measure_limits(), "the suite")


@pytest.mark.parametrize("name", PROBLEMS)
def test_planner_solves_the_problem(name):
    status, actions = find_plan(PROBLEMS[name].level, PROBLEMS[name].task.edges)
    episode = Episode(PROBLEMS[name])
    assert status == SOLVED and episode.state == START
    assert episode.run_actions(actions) == ACCEPT


def list_exploration_tasks(episode, unseen_proposition):
    """List tasks that end on `unseen_proposition`, in decreasing order of restrictiveness."""
    remaining_edges = RewardMachine(episode.get_remaining_edges()).edges
    progress_edges = [(START, 2, edge.literals) for edge in remaining_edges if edge.source == START]
    locks = {c: (START, 2, [f"front_door_{c}_locked", f"carrying_key_{c}"]) for c in tiles.COLOURS}
    required_locks = [
        edge for colour, edge in locks.items() if f"{colour}_locked" in str(remaining_edges)
    ]
    return [
        [*progress_edges, *locks.values(), (START, ACCEPT, unseen_proposition)],
        [*progress_edges, *required_locks, (START, ACCEPT, unseen_proposition)],
        [
            *(e[:3] for e in remaining_edges),
            *(
                (state, ACCEPT, unseen_proposition)
                for state in find_live_states(remaining_edges) - {ACCEPT}
            ),
        ],
    ]


@pytest.mark.parametrize("name", PROBLEMS)
def test_exploring_agent_solves_the_problem_without_the_map(name):
    """The agent plans on the seen cells. Without a plan, it walks to the nearest unseen cell."""
    problem = PROBLEMS[name]
    level, episode = problem.level, Episode(problem)
    # Unseen cells hold an object that means nothing in this problem, so a task can name them.
    unused = tiles.list_tiles(tiles.MOVABLES & ~tiles.KEYS & ~get_referenced_tiles(problem.task))
    unused += tiles.list_tiles(
        (tiles.KEYS | tiles.LOCKED_DOORS) & ~get_referenced_tiles(problem.task)
    )
    unseen_tile = next(tile for tile in unused if tile not in level.grid and tile != level.pocket)
    unseen_proposition = next(
        f"front_{p.name}" for p in propositions.PATTERNS if p.tiles == 1 << unseen_tile
    )
    seen = np.pad(np.zeros(np.subtract(level.grid.shape, 2), bool), 1, constant_values=True)

    actions = []
    while not episode.is_done:
        level = episode.level
        if not actions or (get_view_mask(level) & ~seen).any():
            seen |= get_view_mask(level)
            known_level, level_with_unseen = (
                replace(level, grid=np.where(seen, level.grid, tile))
                for tile in (tiles.WALL, unseen_tile)
            )
            attempts = [
                (known_level, episode.get_remaining_edges()),
                *(
                    (level_with_unseen, e)
                    for e in list_exploration_tasks(episode, unseen_proposition)
                ),
            ]
            plans = (find_plan(*attempt, budget=20_000)[1] for attempt in attempts)
            actions = (
                next(filter(None, plans), None)
                or find_plan(known_level, episode.get_remaining_edges())[1]
            )
            assert actions, f"stuck in\n{known_level}"
        episode.run_actions([actions.pop(0)])
    assert episode.state == ACCEPT


@parametrize_skill("search")
def test_search_targets_start_out_of_view_and_need_no_object_moved(name):
    level, task = PROBLEMS[name].level, PROBLEMS[name].task
    visible_level = replace(level, grid=np.where(get_view_mask(level), level.grid, tiles.WALL))
    assert find_plan(visible_level, task.edges)[0] == UNSOLVABLE
    others = (tiles.MOVABLES | tiles.LOCKED_DOORS) & ~get_referenced_tiles(task)
    assert find_plan(replace_with_walls(level, others), task.edges)[0] == SOLVED


@parametrize_skill("unlocking")
def test_unlocking_cannot_be_skipped(name):
    level, task = PROBLEMS[name].level, PROBLEMS[name].task
    assert find_plan(replace_with_walls(level, tiles.LOCKED_DOORS), task.edges)[0] == UNSOLVABLE


@parametrize_skill("unblocking")
def test_unblocking_cannot_be_skipped(name):
    level, task = PROBLEMS[name].level, PROBLEMS[name].task
    obstacles = tiles.MOVABLES & ~tiles.KEYS & ~get_referenced_tiles(task)
    assert find_plan(replace_with_walls(level, obstacles), task.edges)[0] == UNSOLVABLE


@parametrize_skill("arranging")
def test_arranging_needs_a_pair_that_is_not_yet_adjacent(name):
    grid, task = PROBLEMS[name].level.grid, PROBLEMS[name].task

    def is_already_adjacent(literal):
        number = propositions.encode_literal(literal)
        first = is_in_mask(grid, int(propositions.FIRST_TILES[number]))
        second = is_in_mask(grid, int(propositions.SECOND_TILES[number]))
        return any((np.roll(first, s, axis) & second).any() for s in (1, -1) for axis in (0, 1))

    pairs = {x for edge in task.edges for x in edge.literals if x.startswith("next")}
    assert pairs and not any(map(is_already_adjacent, pairs))


@parametrize_skill("lookahead")
def test_lookahead_defeats_a_greedy_plan(name):
    episode = Episode(PROBLEMS[name])
    while find_plan(episode.level, episode.get_remaining_edges())[0] != UNSOLVABLE:
        outgoing_edges = [edge for edge in episode.edges if edge.source == episode.state]
        next_edge = [
            (START, ACCEPT if e.target in episode.live_states else 2, e.literals)
            for e in outgoing_edges
        ]
        assert episode.run_actions(find_shortest_plan(episode.level, next_edge)) != ACCEPT
        assert not episode.is_done


@parametrize_skill("choice")
def test_choice_has_two_live_edges_from_the_start(name):
    edges = PROBLEMS[name].task.edges
    forward = [
        edge for edge in edges if edge.source == START and edge.target in find_live_states(edges)
    ]
    assert len(forward) > 1


@parametrize_skill("avoidance")
def test_avoidance_fails_a_plan_that_ignores_the_failing_edges(name):
    episode = Episode(PROBLEMS[name])
    unguarded_plan = find_shortest_plan(
        episode.level, [e for e in episode.edges if e.target in episode.live_states]
    )
    assert len(unguarded_plan) < len(
        find_shortest_plan(episode.level, episode.edges)
    )  # so no tie decides it
    assert episode.run_actions(unguarded_plan) not in episode.live_states
