"""Plots of one or several `gym-atlas train` runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from gym_atlas import load_problems
from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.checkpoints import load_agent
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.plots.saving import save_figure
from gym_atlas.baselines.training.logs import EVALUATIONS_FILE, SAMPLES_DIRECTORY, read_rows
from gym_atlas.rendering import contact_sheet, save_png

_GROWTH_METRICS = ("rooms", "objects", "states")
_MAX_PLOTTED_PROBLEMS = 150
_SNAPSHOT_COUNT = 4


def write_training_report(
    runs: Sequence[Path], output_directory: Path, problems: str, episodes: int = 10
) -> list[Path]:
    """Write every plot to `output_directory`, and return the file paths."""
    logs = {str(run): _read_evaluations(run) for run in runs}
    with mpl.rc_context({"text.parse_math": False}):  # a $ in a label is not mathtext
        figures = {
            "learning": plot_learning_curves(logs),
            "curriculum": plot_curriculum_growth(logs),
            "problems": plot_solve_rates(runs, problems, episodes),
        }
        files = [
            save_figure(figure, output_directory / f"{name}.png")
            for name, figure in figures.items()
        ]
    for run_number, run in enumerate(runs, 1):
        files.append(output_directory / f"samples-{run_number}.png")
        save_png(contact_sheet(_load_sample_problems(run)), files[-1])
    return files


def plot_learning_curves(logs: dict[str, list[dict[str, float]]]) -> Figure:
    """Plot each run's solve rate against steps and against wall-clock time."""
    figure = Figure((10, 4), layout="constrained")
    steps_axes, time_axes = figure.subplots(1, 2, sharey=True)
    for rows in logs.values():
        rates = [row["solve_rate"] for row in rows]
        steps_axes.plot([row["steps"] / 1e6 for row in rows], rates, marker=".")
        time_axes.plot([row["seconds"] / 60 for row in rows], rates, marker=".")
    steps_axes.set(xlabel="million steps", ylabel="mean solve rate", ylim=(0, 1), xlim=0)
    time_axes.set(xlabel="minutes", xlim=0)
    _add_legend(figure, steps_axes, list(logs))
    return figure


def plot_curriculum_growth(logs: dict[str, list[dict[str, float]]]) -> Figure:
    """Plot the mean room, object and state counts of each run's replay buffer against steps."""
    figure = Figure((10, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(_GROWTH_METRICS)), _GROWTH_METRICS, strict=True):
        for rows in logs.values():
            means = [row.get(f"curriculum/{name}") for row in rows]
            axes.plot([row["steps"] / 1e6 for row in rows], means, marker=".")
        axes.set(xlabel="million steps", ylabel=f"{name} in the buffer, mean", ylim=0, xlim=0)
    _add_legend(figure, axes, list(logs))
    return figure


def plot_solve_rates(runs: Sequence[Path], problems: str, episodes: int) -> Figure:
    """Evaluate each run's agent, and plot the solve rates of the hardest problems."""
    problem_set, results = load_problems(problems), []
    for agent in map(load_agent, runs):
        result = evaluate(
            Policy(agent), problem_set, episodes, cvar=None, view_size=agent.view_size
        )
        results.append(result.problems)
    names = sorted(problem_set, key=lambda name: sum(rates[name] for rates in results))[
        :_MAX_PLOTTED_PROBLEMS
    ]
    figure = Figure((10, 1.5 + len(names) / 8), layout="constrained")
    axes = figure.subplots()
    for rates in results:
        axes.plot([rates[name] for name in names], range(len(names)), "o", alpha=0.6)
    axes.set_yticks(range(len(names)), names, fontsize=7)
    axes.set(xlabel="solve rate", xlim=(-0.02, 1.02), ylim=(len(names), -1))
    axes.set_title(f"The hardest {len(names)} of {len(problem_set):,} problems")
    axes.grid(axis="y", alpha=0.3)
    _add_legend(figure, axes, list(map(str, runs)))
    return figure


def _add_legend(figure: Figure, axes: Any, names: list[str]) -> None:
    figure.legend(axes.get_lines(), names, loc="outside right upper")


def _read_evaluations(run: Path) -> list[dict[str, float]]:
    rows = read_rows(run / EVALUATIONS_FILE)
    if not rows:
        raise ValueError(f"{run} has not reached its first evaluation")
    return rows


def _load_sample_problems(run: Path) -> dict[str, Any]:
    """Return the sample problems saved at `_SNAPSHOT_COUNT` evenly spaced evaluations."""
    steps = [int(row["steps"]) for row in _read_evaluations(run)]
    snapshot_steps = sorted(
        {
            steps[index * (len(steps) - 1) // (_SNAPSHOT_COUNT - 1)]
            for index in range(_SNAPSHOT_COUNT)
        }
    )
    return {
        f"{step / 1e6:.2f}M steps ({name})": problem
        for step in snapshot_steps
        for name, problem in load_problems(run / SAMPLES_DIRECTORY / f"{step}.npz").items()
    }
