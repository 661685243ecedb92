"""Default problem sources, used when no curriculum is attached: a sampler or a fixed pool."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from gym_atlas.engine.physics import load_level
from gym_atlas.engine.state import ENV_STATE_DTYPE, EngineConfig
from gym_atlas.engine.visibility import NO_FIRING_EDGE, find_firing_edge
from gym_atlas.levels.packed import FloodFillScratch
from gym_atlas.problems.batch import Limits, ProblemBatch, copy_problem
from gym_atlas.problems.sampler import SamplerConfig, try_sample_problem
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.packed import TARGET, find_outgoing_edges
from gym_atlas.utils.interrupts import check_signals
from gym_atlas.utils.jit import Array, Record, bind_kernel, device, kernel
from gym_atlas.utils.rng import sample_below

_ROWS_PER_SIGNAL_CHECK = 64


class ProblemSource(Protocol):
    """Protocol for objects that write problems into rows of a batch.

    An environment's default source also has `get_settings()`, which returns the keyword arguments
    that define its distribution. A saved run records them.
    """

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        """Write a problem into each of `rows`. `streams[row]` is that row's random stream.

        All arrays are contiguous, and `rows` is int64.
        """


class SamplerScratch(NamedTuple):
    """Scratch space for sampling and checking one problem."""

    status: Array
    grid: Array
    flood: FloodFillScratch

    @classmethod
    def create_empty(cls, limits: Limits, rules: EngineConfig) -> "SamplerScratch":
        grid = np.zeros(rules.grid_cells, np.uint8)
        return cls(
            np.zeros(1, ENV_STATE_DTYPE), grid, FloodFillScratch.create_empty(limits.max_size)
        )


class SamplerSource:
    """A source that generates new problems from a `SamplerConfig`."""

    def __init__(self, sampler_config: SamplerConfig, limits: Limits, rules: EngineConfig) -> None:
        self.sampler_config, self.rules = sampler_config, rules
        self._scratch = SamplerScratch.create_empty(limits, rules)

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        _call_kernel(
            _sample_rows, batch, rows, self.sampler_config, self.rules, self._scratch, streams
        )


class PoolSource:
    """A source that samples uniformly from a fixed batch of problems."""

    def __init__(self, problems: ProblemBatch) -> None:
        self.problems = problems

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        _call_kernel(_sample_rows_from_pool, batch, rows, self.problems, streams)


_BOUND_KERNELS: dict[Any, Callable[..., None]] = {}


def _call_kernel(entry_point: Any, *arguments: Any) -> None:
    """Call a kernel without type dispatch, which costs more than sampling a few problems."""
    if entry_point not in _BOUND_KERNELS:
        _BOUND_KERNELS[entry_point] = bind_kernel(entry_point, *arguments)
    _BOUND_KERNELS[entry_point](*arguments)


@device
def sample_problem(
    batch: ProblemBatch,
    row: int,
    sampler_config: SamplerConfig,
    rules: EngineConfig,
    scratch: SamplerScratch,
    rng: Record,
) -> None:
    """Sample a problem into `row` of `batch`, rejecting those that accept at reset."""
    while not try_sample_problem(
        batch, row, sampler_config, scratch.flood, rng
    ) or accepts_at_reset(batch, row, rules, scratch):
        pass


@device
def accepts_at_reset(
    batch: ProblemBatch, row: int, rules: EngineConfig, scratch: SamplerScratch
) -> bool:
    """Return whether the reward machine's step at reset reaches the accepting state."""
    edges = batch.edges[row]
    start, stop = find_outgoing_edges(edges, START)
    could_accept = False
    for edge in range(start, stop):
        could_accept |= edges[edge, TARGET] == ACCEPT
    if not could_accept:
        return False
    agent = scratch.status[0]
    load_level(agent, scratch.grid, batch.grids[row], batch.headers[row], rules)
    edge = find_firing_edge(batch.literals[row], start, stop, agent, scratch.grid, rules)
    return bool(edge != NO_FIRING_EDGE and edges[edge, TARGET] == ACCEPT)


@kernel
def _sample_rows(
    batch: ProblemBatch,
    rows: Array,
    sampler_config: SamplerConfig,
    rules: EngineConfig,
    scratch: SamplerScratch,
    streams: Array,
) -> None:
    for row in rows:
        if row % _ROWS_PER_SIGNAL_CHECK == 0:
            check_signals()
        sample_problem(batch, row, sampler_config, rules, scratch, streams[row])


@kernel
def _sample_rows_from_pool(
    batch: ProblemBatch, rows: Array, pool: ProblemBatch, streams: Array
) -> None:
    for row in rows:
        copy_problem(batch, row, pool, sample_below(streams[row], len(pool.headers)))
