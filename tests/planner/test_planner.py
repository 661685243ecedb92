"""`solve` and `Planner` on small scenarios: plans, explanations, limits and errors."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import CORRIDOR, DROP, FETCH, FETCH_PLAN, PICK_UP, TOGGLE, UNSOLVABLE_TASK, start_episode

from gym_atlas import Level, Problem, RewardMachine, solve
from gym_atlas.levels.tiles import FLOOR, KEY, LOCKED_DOOR, TILES_PER_KIND, WALL
from gym_atlas.planner import Planner
from gym_atlas.problems.batch import Limits, ProblemBatch


def create_problem(rows, task):
    """Build a problem from `/`-separated `rows`, adding walls. `task` is text or an edge list."""
    lines = [["##", *row.split(), "##"] for row in rows.split("/")]
    wall = ["##"] * len(lines[0])
    level = Level.parse("\n".join(map(" ".join, [wall, *lines, wall])))
    return Problem(
        level, RewardMachine.parse(task) if isinstance(task, str) else RewardMachine(task)
    )


def solve_and_verify(problem, **keywords):
    """Solve `problem`, assert that the plan succeeds in an environment, and return its actions."""
    solution = solve(problem, **keywords)
    assert solution.status == "solved", solution.reason
    env, _ = start_episode(problem)
    outcomes = [env.step(action) for action in solution.actions]
    assert [outcome[2] for outcome in outcomes] == [False] * (len(outcomes) - 1) + [True]
    assert outcomes[-1][4]["is_success"]
    return solution.actions


@pytest.mark.parametrize(
    ("rows", "task", "action", "expected_count"),
    [
        (".. >. kr xr kb xb og", "front_ball", TOGGLE, 2),  # a key behind a door
        (".. .. >. sr sb og", "front_ball", PICK_UP, 2),  # blocking objects
        (".. >. sr og", "carrying_square then carrying_ball", DROP, 1),  # already carrying
        ("or >. .. .. .. sb", "next_ball_square", DROP, 1),
        (">. ## .. or sb", "next_ball_square", PICK_UP, 0),  # seen through a wall
        # The near door has to stay locked.
        (">. kr xr ob / .. ## ## .. / .. .. -g ..", "front_ball then front_door_locked", TOGGLE, 1),
        (">. -g ob / .. ## .. / .. .. ..", "avoid front_door_open until front_ball", TOGGLE, 0),
    ],
)
def test_plan_contains_required_actions(rows, task, action, expected_count):
    assert solve_and_verify(create_problem(rows, task)).count(action) == expected_count


def test_plan_traverses_cycle_when_required():
    edges = [(0, 2, "front_key"), (0, 1, "carrying_key"), (2, 0, "front_door")]
    assert len(solve_and_verify(create_problem("-g >. kr", edges))) == 4


def test_a_problem_that_accepts_at_reset_takes_one_step():
    assert len(solve_and_verify(create_problem(">. ob", "front_ball"))) == 1


KEY_TRAP_EDGES = [(0, 2, "front_key"), (0, 1, "carrying_key")]


@pytest.mark.parametrize(
    ("rows", "task", "reason"),
    [
        (">. ob", "front_door_red", "the task needs a red door, and the level has none"),
        (">. xr", "front_door_open", "an open door, and the level has no key to unlock one"),
        (">. ob", "next_ball_ball", "two objects for next_ball_ball, and the level has only one"),
        (">. ob", "front_key or front_square", "a key, and the level has none; or it needs a squ"),
        (">. xr kr", "carrying_key", "carrying_key, and nothing that the agent can get to fits"),
        (">. ob ## sr", "next_ball_square", "neither put such a pair together nor see one"),
        (">. ob", "front_ball and carrying_ball", "cannot be both in the pocket and on the floor"),
        (">. .. ob", [(0, 1, ["front_ball_blue", "-front_ball"])], "contradicts itself"),
        (">. kr xr", "front_door_open then front_door_locked", "a door to be locked after"),
        (">. ob", [(0, 2, "front_ball")], "the task has no path to acceptance"),
        (">. kr", KEY_TRAP_EDGES, "at reset the task moves to u1, which has no path"),
        (">. .. kr", KEY_TRAP_EDGES, "without firing a wrong edge on the way"),
        (">. sr sb og", "next_square_red_ball", "every way to act was tried, and none succeeds"),
    ],
)
def test_reason_explains_unsolvability(rows, task, reason):
    solution = solve(create_problem(rows, task))
    assert (solution.status, solution.actions) == ("unsolvable", ())
    assert reason in solution.reason


def test_a_task_without_edges_is_unsolvable():
    assert solve(Problem(CORRIDOR, UNSOLVABLE_TASK)).status == "unsolvable"


def test_the_step_limit_is_exact():
    assert list(solve_and_verify(FETCH, max_steps=5)) == FETCH_PLAN
    assert solve(FETCH, max_steps=4).reason.endswith("none succeeds by step 4")


def test_view_size_affects_solvability():
    far_pair = create_problem(">. ## .. .. or sb", "next_ball_square")
    assert [solve(far_pair, view_size=size).status for size in (5, 7)] == ["unsolvable", "solved"]


def test_exhausted_budget_gives_unknown_status():
    solution = solve(FETCH, budget=3)
    assert (solution.status, solution.actions) == ("unknown", ())
    assert "a budget of 3 was not enough" in solution.reason


def test_solve_handles_problems_beyond_default_limits():
    assert solve_and_verify(
        Problem(CORRIDOR, RewardMachine.chain(*["carrying_key", "front_key"] * 20))
    )
    grid = np.pad(np.full((126, 126), FLOOR), 1, constant_values=WALL)
    grid[1:-1, 4:124:8] = WALL  # 15 locked doors in a row, more than MAX_TRACKED_LOCKS
    grid[1, 4:124:8], grid[1, 2] = LOCKED_DOOR * TILES_PER_KIND, KEY * TILES_PER_KIND
    grid[1, 126] = KEY * TILES_PER_KIND + 1
    large_problem = Problem(Level(grid, (1, 1), 0), RewardMachine.chain("carrying_key_green"))
    assert solve_and_verify(large_problem).count(TOGGLE) >= 15


def test_threads_and_unpickled_planner_give_same_lengths():
    problems = [
        create_problem(">. " + ".. " * gap + "ob", "carrying_ball") for gap in range(16)
    ] * 8
    with ThreadPoolExecutor(4) as pool:
        lengths = [len(solution.actions) for solution in pool.map(solve, problems)]
    planner = pickle.loads(pickle.dumps(Planner(budget=999, polish=7)))
    assert (planner.budget, planner.polish) == (999, 7)
    assert lengths == planner.lengths(ProblemBatch.pack(problems)).tolist() == [*range(1, 17)] * 8


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("budget", value) for value in (0, 1.5, True, "9", 10**9, [1])],
        *[("max_steps", value) for value in (0, -2)],
        *[("view_size", value) for value in (1, 4, 33)],
        ("polish", -1),
    ],
)
def test_invalid_keyword_error_includes_value(name, value):
    with pytest.raises(ValueError, match=name) as error:
        solve(FETCH, **{name: value})
    assert repr(value) in str(error.value)


@pytest.mark.parametrize("value", [None, "problem.yaml", CORRIDOR, [FETCH]])
def test_solve_raises_for_non_problem(value):
    with pytest.raises(ValueError, match="expected a Problem"):
        solve(value)


@pytest.mark.parametrize("rows", [[1], [-1], [0, 5], [0.0], [[0]], [True], 0])
def test_invalid_rows_raise(rows):
    with pytest.raises(ValueError, match="rows must be"):
        Planner().solve(ProblemBatch.pack(FETCH), rows)


def test_empty_rows_give_empty_plans():
    assert Planner().solve(ProblemBatch.pack(FETCH), []).actions.shape == (0, 0)


@pytest.mark.parametrize("keyword", ["max_size", "max_states", "max_edges"])
def test_oversized_batch_error_names_exceeded_limit(keyword):
    with pytest.raises(ValueError, match=f"needs {keyword}="):
        Planner(Limits(**{keyword: 2})).solve(ProblemBatch.pack(FETCH))


def test_invalid_batch_or_limits_raise():
    batch = ProblemBatch.pack(FETCH)
    with pytest.raises(ValueError, match="expected a ProblemBatch"):
        Planner().solve([FETCH])
    with pytest.raises(ValueError, match="expected a ProblemBatch"):
        Planner().solve(None)
    with pytest.raises(ValueError, match="grids must be a contiguous array of uint8"):
        Planner().solve(batch._replace(grids=batch.grids.astype(int)))
    with pytest.raises(ValueError, match="expected Limits or None, got 500"):
        Planner(500)
