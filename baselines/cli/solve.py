"""`gym-atlas solve`: run the planner on a problem or a set."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from json import dumps
from pathlib import Path

from gym_atlas import Problem, Solution, solve
from gym_atlas.baselines.cli.episode_player import EpisodePlayer, get_step_limit
from gym_atlas.baselines.cli.problem_selection import ProblemSelection, get_single_problem
from gym_atlas.engine.physics import ACTION_NAMES
from gym_atlas.planner import DEFAULT_BUDGET, STATUS_NAMES
from gym_atlas.rendering import save_gif
from gym_atlas.tasks.edges import START
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_MAX_FRAMES = 256  # they are all in memory at once


def main(
    selection: ProblemSelection,
    gif: Path | None = None,
    json: bool = False,
    max_steps: int | None = None,
    budget: int = DEFAULT_BUDGET,
) -> None:
    """Find a plan for a problem, or report why there is none. A set prints one line per problem.

    Args:
        selection: The problems to solve.
        gif: A .gif file for an animation of one problem's plan.
        json: Print one JSON object that maps each name to its status, actions and reason.
        max_steps: The step limit of an episode. By default 512, or for caves their own limit.
        budget: The planner's work limit per problem. A unit is about one search state.
    """
    problems = selection.load()
    max_steps = get_step_limit(problems, max_steps)
    if gif is not None:
        validation.validate_choice("--gif's suffix", gif.suffix.lower(), (".gif",))
        get_single_problem(problems, "--gif")

    solutions = {}
    for name, problem in problems.items():
        solution = solutions[name] = solve(problem, max_steps=max_steps, budget=budget)
        if not json:
            print(
                _format_report(problem, solution)
                if len(problems) == 1
                else _format_summary(name, solution)
            )
    if json:
        print(dumps({name: asdict(result) for name, result in solutions.items()}))
    elif len(problems) > 1:
        counts = Counter(result.status for result in solutions.values())
        print(", ".join(f"{counts[status]} {status}" for status in STATUS_NAMES))

    if gif is not None:
        if solution.status != "solved":
            raise ValueError(f"there is no plan to play, so {gif} was not written")
        save_gif(_render_frames(problem, solution.actions), gif)
        if not json:
            print(f"wrote {gif}")


def _format_summary(name: str, solution: Solution) -> str:
    return f"{name}: {solution.status}: {solution.reason}"


def _format_report(problem: Problem, solution: Solution) -> str:
    lines = [problem.task.describe(), f"{solution.status}: {solution.reason}"]
    if solution.actions:
        lines += [
            *_format_plan_segments(problem, solution.actions),
            f"actions: {list(solution.actions)}",
        ]
    return "\n".join(lines)


def _format_plan_segments(problem: Problem, actions: Sequence[int]) -> Iterator[str]:
    """Yield one line of action names for each reward machine transition of a plan."""
    player, segment = EpisodePlayer(problem, len(actions)), []
    if player.state != START:
        yield f"  {player.format_transition(START)}: at reset"
    for action in actions:
        previous_state = player.state
        player.step(action)
        segment.append(ACTION_NAMES[action])
        if player.state != previous_state:
            runs = ((action_name, len(list(run))) for action_name, run in groupby(segment))
            description = ", ".join(
                action_name if count == 1 else f"{action_name} x{count}"
                for action_name, count in runs
            )
            yield f"  {player.format_transition(previous_state)}: {description}"
            segment.clear()


def _render_frames(problem: Problem, actions: Sequence[int]) -> Iterator[Array]:
    player, stride = EpisodePlayer(problem, len(actions)), math.ceil(len(actions) / _MAX_FRAMES)
    yield player.render_frame()
    for action in actions:
        player.step(action)
        if player.steps % stride == 0 or player.is_done:
            yield player.render_frame()
