"""Hierarchies of reward machines, and their conversion to an equivalent flat reward machine."""

from collections.abc import Iterator
from typing import NamedTuple

from gym_atlas.storage.yaml_tree import Node
from gym_atlas.tasks.edges import ACCEPT, MAX_LITERALS, MAX_STATES, START, Edge, check_size

MAX_CALL_DEPTH = 32


class Call(NamedTuple):
    """An edge of a hierarchy. It calls the reward machine named `callee`, unless that is None."""

    target: int
    literals: tuple[str, ...]
    callee: str | None
    node: Node


class HierarchyMachine(NamedTuple):
    """One reward machine of a hierarchy. Each state's calls are in firing order."""

    calls: dict[int, list[Call]]
    rewards: dict[tuple[int, int], float]


CallStack = tuple[tuple[str, int], ...]
"""(machine, state) pairs, outermost first. A caller's state is the one that it will resume in."""

StackTransition = tuple[tuple[str, ...], CallStack]
"""The literals that a transition requires, and the resulting call stack."""


def flatten_hierarchy(machines: dict[str, HierarchyMachine], root: str) -> list[Edge]:
    """Return the edges of a flat reward machine whose states are the hierarchy's call stacks."""
    transition_cache = _TransitionCache(machines)
    rewards = machines[root].rewards
    root_states = sorted({START, ACCEPT, *(state for pair in rewards for state in pair)})

    # Rewards come only from the root's current edge, so a flat state includes that edge's source.
    states: list[tuple[int, CallStack]] = [(state, ((root, state),)) for state in root_states]
    state_numbers = {state: number for number, state in enumerate(states)}
    edges: list[Edge] = []
    for number, (source, stack) in enumerate(states):  # grows as stacks are found
        self_loop_reward = rewards.get((source, source), 0.0)
        for literals, entered_frames in transition_cache.get_transitions(*stack[-1]):
            next_stack = _pop_accepted_calls(stack[:-1] + entered_frames)
            is_call_complete = len(next_stack) == 1
            target = (next_stack[0][1] if is_call_complete else source, next_stack)
            if target not in state_numbers:
                state_numbers[target] = len(states)
                states.append(target)
            reward = rewards[source, next_stack[0][1]] if is_call_complete else self_loop_reward
            edges.append(Edge(number, state_numbers[target], literals, reward))
        if self_loop_reward:
            edges.append(Edge(number, number, (), self_loop_reward))
        check_size(len(states), len(edges) - MAX_STATES)  # redundant self-loops are removed later
    return edges


def _pop_accepted_calls(stack: CallStack) -> CallStack:
    """Pop every callee that is in its accepting state."""
    while len(stack) > 1 and stack[-1][1] == ACCEPT:
        stack = stack[:-1]
    return stack


class _TransitionCache:
    """The memoised transitions out of each state, expanded depth first through its calls."""

    def __init__(self, machines: dict[str, HierarchyMachine]) -> None:
        self._machines = machines
        self._transitions: dict[tuple[str, int], list[StackTransition]] = {}

    def get_transitions(self, machine: str, state: int) -> list[StackTransition]:
        if (machine, state) not in self._transitions:
            transitions: list[StackTransition] = []
            for transition in self._expand_calls(machine, state):
                transitions.append(transition)
                check_size(0, len(transitions))
            self._transitions[machine, state] = transitions
        return self._transitions[machine, state]

    def _expand_calls(self, machine: str, state: int) -> Iterator[StackTransition]:
        for call in self._machines[machine].calls.get(state, []):
            caller_frame = ((machine, call.target),)
            if call.callee is not None:
                for literals, stack in self.get_transitions(call.callee, START):
                    joint_literals = tuple(dict.fromkeys(call.literals + literals))
                    if len(joint_literals) > MAX_LITERALS:
                        raise ValueError(
                            f"with those that it calls, the edge on line {call.node.line} has "
                            f"{len(joint_literals)} literals, past the limit of {MAX_LITERALS}"
                        )
                    yield joint_literals, caller_frame + stack
            elif call.literals:
                yield call.literals, caller_frame


def check_calls(machines: dict[str, HierarchyMachine]) -> None:
    """Raise ValueError if calls are recursive or nested deeper than `MAX_CALL_DEPTH`."""
    depths: dict[str, int] = {}

    def measure_machine_depth(name: str, callers: tuple[str, ...]) -> int:
        if name not in depths:
            chain = (*callers, name)
            calls = (call for calls in machines[name].calls.values() for call in calls)
            depths[name] = max((measure_call_depth(call, chain) for call in calls), default=0)
        return depths[name]

    def measure_call_depth(call: Call, chain: tuple[str, ...]) -> int:
        if call.callee is None:
            return 0
        if call.callee in chain:
            raise call.node.create_error(f"recursive call: {' calls '.join((*chain, call.callee))}")
        if (
            len(chain) > MAX_CALL_DEPTH
            or measure_machine_depth(call.callee, chain) >= MAX_CALL_DEPTH
        ):
            raise call.node.create_error(
                f"calls are nested deeper than the limit of {MAX_CALL_DEPTH}"
            )
        return depths[call.callee] + 1

    for name in machines:
        measure_machine_depth(name, ())
