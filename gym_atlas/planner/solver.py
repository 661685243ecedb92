"""The planner's kernel: cheap unsolvability proofs, then searches from greedy to exhaustive."""

from typing import NamedTuple

import numpy as np

from gym_atlas.engine.physics import TURN_LEFT, apply_action, load_level
from gym_atlas.engine.state import EngineConfig
from gym_atlas.engine.visibility import NO_FIRING_EDGE, find_firing_edge
from gym_atlas.levels.packed import collect_inventory
from gym_atlas.levels.tiles import LAVA, UNSEEN
from gym_atlas.planner.frontier import NODE_DTYPE, ROOT, Frontier
from gym_atlas.planner.preconditions import AnalysedTask, TaskScratch, analyse_task
from gym_atlas.planner.relaxation import Relaxation, has_required_objects, solve_relaxation
from gym_atlas.planner.search import (
    EXACT,
    EXHAUSTED,
    NARROW,
    STRATEGY_DTYPE,
    WIDE,
    HeuristicCache,
    SearchContext,
    run_search,
)
from gym_atlas.planner.trap_analysis import TrapScratch, is_trapped
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.packed import (
    DEAD_DISTANCE,
    TARGET,
    count_edges,
    count_states,
    find_outgoing_edges,
)
from gym_atlas.utils.interrupts import check_signals
from gym_atlas.utils.jit import Array, Record, device, kernel

NO_PLAN, UNDECIDED = -1, -2
"""Sentinel plan lengths: proved unsolvable, and out of budget."""

AT_RESET = -1
"""Sentinel reward machine state: the machine has yet to take its step at reset."""

RELAXED, TRAPPED, SEARCHED, TOO_LONG, IN_LAVA = range(5)
"""Proof types: by the relaxation, by `is_trapped`, by an exhaustive search without or with pruning
by the step limit, or because the agent starts in lava."""

JOB_DTYPE = np.dtype(
    [(name, np.int64) for name in ("state", "max_steps", "polish", "length", "work", "proof")]
)
"""One problem's inputs (`state`, `max_steps`, `polish`) and results (`length`, `work`, `proof`).

`polish` is the budget for shortening the plan. After solving, `state` is never AT_RESET.
"""

BAD_ROW, TOO_MANY_STATES = -1, -2

_DOMINANT_SUBGOAL_COST = 1000  # a `subgoal_cost` that exceeds any path length
_DOMINANT_NICHE_PENALTY = 100_000  # a `niche_penalty` that outweighs any subgoal costs
SEARCH_STRATEGIES = np.array(
    [
        # abstraction, heuristic_weight, subgoal_cost, interaction_cost, niche_penalty, work
        (NARROW, 3, _DOMINANT_SUBGOAL_COST, 5, 0, 4_000),  # solves nearly all problems
        (NARROW, 8, 30, 3, 20, 6_000),  # backtracks from dead ends
        (
            WIDE,
            4,
            _DOMINANT_SUBGOAL_COST,
            6,
            _DOMINANT_NICHE_PENALTY,
            6_000,
        ),  # prepares later edges
        (EXACT, 4, 30, 6, 40, 4_000),
        (EXACT, 0, 0, 0, 0, 6_000),  # breadth-first, which makes the planner complete
    ],
    STRATEGY_DTYPE,
)
"""Tried in round-robin order. The budget determines only when to stop."""

POLISH_STRATEGY = np.array([(WIDE, 2, 6, 3, 0, 0)], STRATEGY_DTYPE)
"""The search for a shorter plan, once there is one."""

_WORK_GROWTH_FACTOR = 4  # multiplies each strategy's `work` after every round
_TRAP_ANALYSIS_BUDGET = 30_000
_ROWS_PER_SIGNAL_CHECK = 8


class PlannerScratch(NamedTuple):
    """All the scratch space of a planner."""

    grid: Array
    agents: Array  # one NODE_DTYPE record
    task: TaskScratch
    relaxation: Relaxation
    frontier: Frontier
    heuristics: HeuristicCache
    traps: TrapScratch
    strategies: Array
    polish_strategy: Array

    @classmethod
    def create_empty(cls, limits: Limits, rules: EngineConfig, budget: int) -> "PlannerScratch":
        return cls(
            np.zeros(rules.grid_cells, np.uint8),
            np.zeros(1, NODE_DTYPE),
            TaskScratch.create_empty(limits),
            Relaxation.create_empty(limits, rules),
            Frontier.create_empty(budget),
            HeuristicCache.create_empty(rules),
            TrapScratch.create_empty(rules),
            SEARCH_STRATEGIES.copy(),
            POLISH_STRATEGY.copy(),
        )


@kernel
def solve_rows(
    batch: ProblemBatch,
    rows: Array,
    jobs: Array,
    actions: Array,
    rules: EngineConfig,
    budget: int,
    scratch: PlannerScratch,
) -> int:
    """Solve each row's job, and concatenate the plans in `actions` while the longest would fit.

    Return the number of rows done, or BAD_ROW or TOO_MANY_STATES.
    """
    action_count = 0
    for job_index in range(len(rows)):
        if job_index % _ROWS_PER_SIGNAL_CHECK == 0:
            check_signals()
        job, row = jobs[job_index], rows[job_index]
        if not 0 <= row < len(batch.headers):
            return BAD_ROW
        if action_count + min(job.max_steps, budget) > len(actions):
            return job_index
        edges = batch.edges[row, : count_edges(batch.edges[row])]
        num_states = count_states(edges)
        if num_states >= len(scratch.task.relevant_tiles):
            return TOO_MANY_STATES

        literals, (preconditions, pairs, relevant_tiles) = batch.literals[row], scratch.task
        task = AnalysedTask(
            num_states, edges, literals, preconditions, pairs, relevant_tiles[: num_states + 1]
        )
        search = SearchContext(
            task, scratch.grid, rules, scratch.relaxation, scratch.frontier, scratch.heuristics
        )
        tiles, header = batch.grids[row], batch.headers[row]
        job.length = _solve_problem(
            search, tiles, header, job, budget, scratch, actions[action_count:]
        )
        job.work = min(scratch.frontier.counters[0].work, budget)
        action_count += max(job.length, 0)
    return len(rows)


@device
def _solve_problem(
    search: SearchContext,
    tiles: Array,
    header: Record,
    job: Record,
    budget: int,
    scratch: PlannerScratch,
    plan: Array,
) -> int:
    """Write a plan and return its length, or return NO_PLAN or UNDECIDED."""
    task, grid, rules, relaxation = search.task, search.grid, search.rules, search.relaxation
    agent, counters = scratch.agents[0], search.frontier.counters[0]
    counters.work, job.proof = 1, RELAXED
    grid[:] = UNSEEN
    load_level(agent, grid, tiles, header, rules)
    agent.state = START if job.state == AT_RESET else job.state
    if grid[agent.position] == LAVA:
        job.state, job.proof = agent.state, IN_LAVA
        return NO_PLAN
    if job.state == AT_RESET:
        _step_machine(task, agent, grid, rules)
    job.state = agent.state
    if agent.state == ACCEPT:  # the episode ends on its first step, whatever that is
        plan[0] = TURN_LEFT
        return 1

    inventory = collect_inventory(tiles, header)
    if not has_required_objects(task, inventory, job.state, relaxation):
        return NO_PLAN
    analyse_task(task)
    counters.work += solve_relaxation(task, inventory, agent, grid, rules, relaxation, budget)
    if counters.work > budget:
        return UNDECIDED
    if relaxation.remaining[0, agent.state] == DEAD_DISTANCE:
        return NO_PLAN

    length = _find_plan(search, job, budget, scratch, plan)
    if length > 1 and job.polish:
        work_limit = min(counters.work + job.polish, budget)
        result = run_search(search, agent, scratch.polish_strategy[0], length - 1, work_limit)
        length = _reconstruct_plan(result, search.frontier.nodes, plan) if result > ROOT else length
    return (
        length if length < 0 or _verify_plan(plan[:length], task, agent, grid, rules) else UNDECIDED
    )


@device
def _find_plan(
    search: SearchContext, job: Record, budget: int, scratch: PlannerScratch, plan: Array
) -> int:
    task, grid, rules, relaxation = search.task, search.grid, search.rules, search.relaxation
    start, counters = scratch.agents[0], search.frontier.counters[0]
    attempt = 0
    while counters.work < budget:
        round_index, strategy = (
            attempt // len(scratch.strategies),
            scratch.strategies[attempt % len(scratch.strategies)],
        )
        work_limit = min(counters.work + strategy.work * _WORK_GROWTH_FACTOR**round_index, budget)
        result = run_search(search, start, strategy, job.max_steps, work_limit)
        if result > ROOT:
            return _reconstruct_plan(result, search.frontier.nodes, plan)
        # A greedy search may reach a state by a long path and then hit the step limit: no proof.
        if (
            result == EXHAUSTED
            and strategy.abstraction == EXACT
            and not (counters.was_truncated and strategy.heuristic_weight)
        ):
            job.proof = TOO_LONG if counters.was_truncated else SEARCHED
            return NO_PLAN

        work_limit = min(counters.work + _TRAP_ANALYSIS_BUDGET, budget)
        if attempt == 0 and is_trapped(
            task, start, grid, rules, relaxation, scratch.traps, counters, work_limit
        ):
            job.proof = TRAPPED
            return NO_PLAN
        attempt += 1
    return UNDECIDED


@device
def _reconstruct_plan(last_node: int, nodes: Array, plan: Array) -> int:
    node = nodes[last_node]
    length = int(node.steps)
    for step in range(length - 1, -1, -1):
        plan[step] = node.action
        node = nodes[node.parent]
    return length


@device
def _verify_plan(
    plan: Array, task: AnalysedTask, agent: Record, grid: Array, rules: EngineConfig
) -> bool:
    """Return whether `plan` reaches acceptance under the engine's rules, without any shortcut."""
    for step in range(len(plan)):
        apply_action(agent, grid, rules.stride, int(plan[step]))
        if grid[agent.position] == LAVA:
            return False
        _step_machine(task, agent, grid, rules)
    return bool(agent.state == ACCEPT)


@device
def _step_machine(task: AnalysedTask, agent: Record, grid: Array, rules: EngineConfig) -> None:
    start, stop = find_outgoing_edges(task.edges, agent.state)
    edge = find_firing_edge(task.literals, start, stop, agent, grid, rules)
    if edge != NO_FIRING_EDGE:
        agent.state = task.edges[edge, TARGET]
