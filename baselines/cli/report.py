"""`gym-atlas report`: plot one or several training runs."""

from pathlib import Path

from gym_atlas.utils import extras


def main(
    runs: list[Path],
    /,
    out: Path | None = None,
    problems: str | None = None,
    episodes: int | None = None,
) -> None:
    """Plot learning curves, curriculum growth, solve rates and sample problems.

    For contextual runs, plot learning curves, return profiles and the contexts over time.

    Args:
        runs: One or several run directories. For contextual runs, any parent directory.
        out: The output directory. By default, report/ in the first run directory.
        problems: The problems whose solve rates are plotted: a suite name, a directory or a file.
            By default, challenge. Not for contextual runs.
        episodes: The number of episodes per problem. By default 10. Not for contextual runs.
    """
    from gym_atlas.wrappers.curricula.contextual.recording import (
        RECORD_FILE,  # imported lazily, so that --help does not load Numba
    )

    extras.require_extra("plots")
    if not runs:
        raise ValueError("expected at least one run directory, got none")
    out = out or runs[0] / "report"
    record_files = [sorted(run.resolve().rglob(RECORD_FILE)) for run in runs]
    if all(record_files):
        if problems is not None or episodes is not None:
            raise ValueError("--problems and --episodes do not apply to runs over contexts")
        from gym_atlas.baselines.plots import context_runs

        run_directories = dict.fromkeys(file.parent for files in record_files for file in files)
        files = context_runs.write_context_report(list(run_directories), out)
    elif any(record_files):
        raise ValueError(
            f"{runs[record_files.index([])]} has no {RECORD_FILE}, unlike the other runs"
        )
    else:
        extras.require_extra("baselines")
        from gym_atlas.baselines.plots.training_runs import write_training_report

        files = write_training_report(
            runs,
            out,
            "challenge" if problems is None else problems,
            10 if episodes is None else episodes,
        )
    for file in files:
        print(file)
