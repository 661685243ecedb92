"""Plots of contextual curriculum runs. Runs with the same label are seeds of one method."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from gym_atlas.baselines.plots.saving import save_figure
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers import ContextRecord

RecordsByMethod = dict[str, list[ContextRecord]]

_BIN_COUNT, _EPISODES_PER_BAND = 40, 20
_MAX_POINTS, _MAX_AXES = 2500, 8
_FINAL_FRACTION = 0.1  # of the training steps; used when a run has no evaluation
_LINE_STYLES = ("-", "--", ":", "-.")
_COLOUR_COUNT = 10  # of matplotlib's cycle
_TARGET_COLOUR = "crimson"


def write_context_report(runs: Sequence[Path], output_directory: Path) -> list[Path]:
    """Write every plot to `output_directory`, and return the file paths."""
    methods = _load_records_by_method(runs)
    with mpl.rc_context({"text.parse_math": False}):  # a $ in a label is not mathtext
        figures = {
            "learning": plot_learning_curves(methods),
            "returns": plot_return_profiles(methods),
            "contexts": plot_context_evolution(methods),
        }
        return [
            save_figure(figure, output_directory / f"{name}.png")
            for name, figure in figures.items()
        ]


def plot_learning_curves(methods: RecordsByMethod) -> Figure:
    """Draw the mean returns of training and, if there were any, of evaluations."""
    records = [record for runs in methods.values() for record in runs]
    kinds = ["training", *["evaluation"] * any(len(record.evaluation) for record in records)]
    figure = Figure((11, 4), layout="constrained")
    panels = figure.subplots(1, len(kinds), squeeze=False)[0]
    for axes, kind in zip(panels, kinds, strict=True):
        for method_index, runs in enumerate(methods.values()):
            curves = [
                _compute_learning_curve(getattr(run, kind))
                for run in runs
                if len(getattr(run, kind))
            ]
            if curves:
                steps = np.unique(np.concatenate([steps for steps, _ in curves]))
                steps = steps[steps >= max(run_steps[0] for run_steps, _ in curves)]
                returns = [_resample_curve(steps, *curve) for curve in curves]
                _draw_seed_range(axes, steps / 1e6, returns, method_index)
        axes.set(xlabel="million steps", ylabel="mean return", title=kind.capitalize(), xlim=0)
    _add_legend(figure, panels[0], methods)
    return figure


def plot_return_profiles(methods: RecordsByMethod) -> Figure:
    """Plot, for each return threshold, the fraction of the final episodes that reached it."""
    is_evaluated = all(len(run.evaluation) for runs in methods.values() for run in runs)
    final_returns = [
        [_get_final_returns(run, is_evaluated) for run in runs] for runs in methods.values()
    ]
    all_returns = np.concatenate([returns for runs in final_returns for returns in runs])
    margin = 0.02 * (np.ptp(all_returns) or 1)
    thresholds = np.linspace(all_returns.min() - margin, all_returns.max() + margin, 400)
    figure = Figure((9, 4.5), layout="constrained")
    axes = figure.subplots()
    for method_index, runs in enumerate(final_returns):
        fractions = [
            1 - np.searchsorted(np.sort(returns), thresholds) / len(returns) for returns in runs
        ]
        _draw_seed_range(axes, thresholds, fractions, method_index)
    title = "The last evaluation" if is_evaluated else "The last tenth of training"
    axes.set(xlabel="return", ylabel="share of episodes that reach it", title=title)
    _add_legend(figure, axes, methods)
    return figure


def plot_context_evolution(methods: RecordsByMethod) -> Figure:
    """Plot one row per method: each context axis over time, then a scatter of the first two."""
    names = next(iter(methods.values()))[0].box.names[:_MAX_AXES]
    has_scatter = len(names) > 1
    column_count = len(names) + has_scatter
    figure = Figure((max(3.8 * column_count, 8), 0.6 + 2.2 * len(methods)), layout="constrained")
    rows = figure.subplots(len(methods), column_count, squeeze=False)
    for row, (label, runs) in zip(rows, methods.items(), strict=True):
        episodes = np.concatenate([run.training for run in runs])
        episodes = episodes[np.argsort(episodes["steps"], kind="stable")]
        for axis in range(len(names)):
            _draw_context_axis(row[axis], episodes, runs[0], axis)
        if has_scatter:
            _draw_scatter(row[-1], episodes, runs[0])
        row[0].set_title(label, loc="left", fontweight="bold")
    figure.suptitle("Training contexts: median, middle 50% and 90%. Red: the target's", fontsize=10)
    return figure


def _resample_curve(steps: Array, run_steps: Array, returns: Array) -> Array:
    """Interpolate a curve at `steps`, with NaN past its end only if the run is clearly shorter.

    Seeds with the same budget end a few episodes apart, and must all stay in the median.
    """
    is_shorter = run_steps[-1] < steps[-1] * (1 - 1 / _BIN_COUNT)
    return np.asarray(np.interp(steps, run_steps, returns, right=np.nan if is_shorter else None))


def _draw_context_axis(axes: Any, episodes: Array, record: ContextRecord, axis: int) -> None:
    step_bins = _split_into_bins(episodes, min(len(episodes) // _EPISODES_PER_BAND + 2, _BIN_COUNT))
    box = record.box
    steps = [step_bin["steps"].mean() / 1e6 for step_bin in step_bins]
    percentiles = [5, 25, 50, 75, 95]
    bands = np.transpose(
        [np.percentile(step_bin["context"][:, axis], percentiles) for step_bin in step_bins]
    )
    for low, high in ((bands[0], bands[4]), (bands[1], bands[3])):
        axes.fill_between(steps, low, high, color="C0", alpha=0.25, linewidth=0)
    axes.plot(steps, bands[2], color="C0")
    for quartile in np.percentile(record.target[:, axis], [25, 50, 75]):
        axes.axhline(quartile, color=_TARGET_COLOUR, linestyle="--", linewidth=0.8)
    limits = box.low[axis], box.high[axis]
    axes.set(xlabel="million steps", ylabel=box.names[axis], xlim=0, ylim=limits)


def _draw_scatter(axes: Any, episodes: Array, record: ContextRecord) -> None:
    sample_steps = np.linspace(episodes["steps"][0], episodes["steps"][-1], _MAX_POINTS)
    plotted_episodes, box = (
        episodes[np.unique(episodes["steps"].searchsorted(sample_steps))],
        record.box,
    )
    scatter = axes.scatter(
        *plotted_episodes["context"].T[:2], c=plotted_episodes["steps"] / 1e6, s=5, linewidths=0
    )
    low, median, high = np.percentile(record.target[:, :2], [25, 50, 75], axis=0)
    x_error, y_error = np.transpose([median - low, high - median])[..., None]
    axes.errorbar(*median, xerr=x_error, yerr=y_error, color=_TARGET_COLOUR, linewidth=1.5)
    axes.set(xlabel=box.names[0], xlim=(box.low[0], box.high[0]))
    axes.set(ylabel=box.names[1], ylim=(box.low[1], box.high[1]))
    axes.figure.colorbar(scatter, label="million steps")


def _draw_seed_range(
    axes: Any, x_values: Array, curves: Sequence[Array], method_index: int
) -> None:
    """Draw the median over the seeds, and shade from their minimum to their maximum."""
    low, median, high = np.nanpercentile(curves, [0, 50, 100], axis=0)
    colour, style = (
        f"C{method_index % _COLOUR_COUNT}",
        _LINE_STYLES[method_index // _COLOUR_COUNT % len(_LINE_STYLES)],
    )
    axes.plot(x_values, median, style, color=colour, marker="." if len(x_values) == 1 else "")
    axes.fill_between(x_values, low, high, color=colour, alpha=0.12, linewidth=0)


def _add_legend(figure: Figure, axes: Any, methods: RecordsByMethod) -> None:
    names = [f"{label} ({len(runs)})" for label, runs in methods.items()]
    figure.legend(axes.get_lines(), names, loc="outside right upper", title="method (runs)")


def _split_into_bins(episodes: Array, count: int = _BIN_COUNT) -> list[Array]:
    """Split episodes sorted by step into `count` bins of equal width, and drop the empty bins."""
    steps = episodes["steps"]
    edges = np.linspace(steps[0], steps[-1], count + 1)[1:-1]
    return [step_bin for step_bin in np.split(episodes, steps.searchsorted(edges)) if len(step_bin)]


def _compute_learning_curve(episodes: Array) -> tuple[Array, Array]:
    means = [
        (step_bin["steps"].mean(), step_bin["episode_return"].mean())
        for step_bin in _split_into_bins(episodes)
    ]
    steps, returns = np.transpose(means)
    return steps, returns


def _get_final_returns(record: ContextRecord, is_evaluated: bool) -> Array:
    steps = record.training["steps"]
    final_episodes = record.training[steps >= (1 - _FINAL_FRACTION) * steps[-1]]
    return np.asarray(
        (record.last_evaluation if is_evaluated else final_episodes)["episode_return"]
    )


def _load_records_by_method(runs: Iterable[Path]) -> RecordsByMethod:
    methods: RecordsByMethod = {}
    boxes = {}
    for run in runs:
        record = ContextRecord.load(run)
        if not len(record.training):
            raise ValueError(f"{run} has not finished its first episode")
        boxes[(record.box.names, *record.box.low, *record.box.high)] = run
        methods.setdefault(record.label, []).append(record)
    if len(boxes) > 1:
        first, second, *_ = boxes.values()
        raise ValueError(f"{first} and {second} have different contexts: report on each separately")
    return methods
