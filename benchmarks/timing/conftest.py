"""The results table of all benchmarks: each metric's median, spread, ratio and target.

A benchmark adds a row with the `record_rate` fixture, which times a function, or with
`record_metric`, which takes existing measurements. Both accept the keywords of `Row`:

    def test_stepping(record_rate):
        record_rate("64 envs", run, work=6400, unit="steps/s", against="EnvPool", at_least=30)

A missed target is reported but fails no test, since timings depend on the machine.
"""

from dataclasses import dataclass

import numpy as np
import pytest

ROWS = pytest.StashKey[list]()
HEADINGS = ("case", "median", "spread", "ratio", "target", "")


@dataclass
class Row:
    """Repeated measurements of one metric.

    Attributes:
        against: A name prefix. The target then applies to the ratio of this row's median to the
            highest median among the rows with that prefix.
        at_least, at_most: The target, if there is one.
    """

    name: str
    values: list[float]
    unit: str
    against: str | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self):
        return float(np.median(self.values))

    def format_cells(self, rows):
        low, high = np.percentile(self.values, [25, 75])
        spread = f"±{(high - low) / 2 / self.median:.0%}" if len(self.values) > 1 else ""
        compared, ratio, suffix = self.median, "", ""
        if self.against is not None:
            baselines = [row.median for row in rows if row.name.startswith(self.against)]
            compared, suffix = (self.median / max(baselines) if baselines else None), "x"
            ratio = (
                f"{_format_number(compared)}x {self.against}"
                if baselines
                else f"{self.against} not run"
            )

        target = verdict = ""
        if self.at_least is not None:
            target, is_met = (
                f">= {_format_number(self.at_least)}{suffix}",
                (compared or 0) >= self.at_least,
            )
        elif self.at_most is not None:
            target, is_met = (
                f"<= {_format_number(self.at_most)}{suffix}",
                (compared or 0) <= self.at_most,
            )
        if target and compared is not None:
            verdict = "met" if is_met else "MISSED"
        return (
            self.name,
            f"{_format_number(self.median)} {self.unit}",
            spread,
            ratio,
            target,
            verdict,
        )


@pytest.fixture(autouse=True)
def restore_numpy_error_state():
    """Importing Syllabus-RL makes NumPy raise on underflow, for the whole process."""
    with np.errstate():
        yield


@pytest.fixture
def record_metric(request):
    """Return a function that adds a row: `record_metric(name, values, unit, ...)`."""
    rows = request.config.stash.setdefault(ROWS, [])
    return lambda *arguments, **keywords: rows.append(Row(*arguments, **keywords))


@pytest.fixture
def record_rate(benchmark, record_metric):
    """Return a function that times `run` after one warm-up call, and adds `work` per second."""

    def measure_rate(name, run, *, work, unit, rounds=9, **target):
        benchmark.pedantic(run, rounds=rounds, warmup_rounds=1)
        if benchmark.stats is not None:  # None under --benchmark-disable
            record_metric(
                name, [work / seconds for seconds in benchmark.stats.stats.data], unit, **target
            )

    return measure_rate


def pytest_terminal_summary(terminalreporter, config):
    rows = config.stash.get(ROWS, [])
    if not rows:
        return
    table = [HEADINGS, *(row.format_cells(rows) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    terminalreporter.section("targets (spread is half the interquartile range)")
    for cells in table:
        line = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        terminalreporter.line(line.rstrip(), red=cells[-1] == "MISSED")


def _format_number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
