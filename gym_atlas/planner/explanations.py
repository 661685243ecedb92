"""Human-readable explanations of unsolvability proofs."""

from gym_atlas.levels.tiles import LOCKED_DOORS
from gym_atlas.planner.relaxation import (
    CONTRADICTORY,
    MISSING_OBJECT,
    NO_OBSTACLE,
    SINGLE_OBJECT,
    UNPAIRABLE,
    UNREACHABLE,
    Relaxation,
)
from gym_atlas.planner.solver import IN_LAVA, SEARCHED, TOO_LONG, TRAPPED
from gym_atlas.tasks.description import describe_pattern
from gym_atlas.tasks.edges import ACCEPT, START, Edge, get_state_name
from gym_atlas.tasks.graph import find_live_states, find_reachable_states
from gym_atlas.tasks.propositions import PROPOSITIONS, encode_literal
from gym_atlas.tasks.reward_machine import RewardMachine
from gym_atlas.utils.jit import Record

_MAX_LISTED_REASONS = 3
_OBSTACLE_DESCRIPTIONS = {
    CONTRADICTORY: "which contradicts itself or always lets an earlier edge fire",
    UNREACHABLE: "and nothing that the agent can get to fits",
    UNPAIRABLE: "and the agent can neither put such a pair together nor see one",
    SINGLE_OBJECT: "and one object cannot be both in the pocket and on the floor",
}


def explain_unsolvable(task: RewardMachine, job: Record, relaxation: Relaxation) -> str:
    """Describe the proof in `job`. `relaxation` must still hold the tables of that job."""
    if job["proof"] == IN_LAVA:
        return "the agent starts in lava"
    if job["proof"] == TOO_LONG:
        return f"every way to act was tried, and none succeeds by step {job['max_steps']}"
    if job["proof"] == SEARCHED:
        return "every way to act was tried, and none succeeds"
    if job["proof"] == TRAPPED:
        return "the agent cannot get to what the task needs without firing a wrong edge on the way"

    start, live_states = int(job["state"]), find_live_states(task.edges)
    if START not in live_states:
        return "the task has no path to acceptance"
    if start not in live_states:
        return (
            f"at reset the task moves to {get_state_name(start)}, which has no path to acceptance"
        )

    edges = list(zip(task.edges, relaxation.obstacles.tolist(), strict=False))
    reachable_states = set(
        find_reachable_states(
            start, (edge[:2] for edge, obstacle in edges if obstacle == NO_OBSTACLE)
        )
    )
    if ACCEPT in reachable_states:
        return "the task needs a door to be locked after it has had to be unlocked"
    reasons = dict.fromkeys(
        _describe_obstacle(edge, obstacle, int(relaxation.inventories[0]))
        for edge, obstacle in edges
        if edge.source in reachable_states
        and edge.target in live_states
        and edge.target not in reachable_states
    )
    listed_reasons = "; or it needs ".join(list(reasons)[:_MAX_LISTED_REASONS])
    return f"the task needs {listed_reasons}" + "; and so on" * (len(reasons) > _MAX_LISTED_REASONS)


def _describe_obstacle(edge: Edge, obstacle: int, inventory: int) -> str:
    condition = " & ".join(edge.literals)
    if obstacle != MISSING_OBJECT:
        return f"{condition}, {_OBSTACLE_DESCRIPTIONS[obstacle]}"
    for literal in map(encode_literal, edge.literals):
        for pattern in PROPOSITIONS[literal - 1].patterns if literal > 0 else ():
            if not pattern.tiles & inventory:
                is_locked = pattern._replace(state=None).tiles & inventory & LOCKED_DOORS
                missing_text = "no key to unlock one" if is_locked else "none"
                return f"{describe_pattern(pattern)}, and the level has {missing_text}"
    return f"two objects for {condition}, and the level has only one"
