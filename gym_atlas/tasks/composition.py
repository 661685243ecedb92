"""Composition of tasks into minimal deterministic reward machines.

A state represents the remaining task, so a task is its initial state. The only cycles are
self-loops: each state is built after its successors, and immediately merged with any equal state.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from gym_atlas.tasks.decision_diagrams import Conjunction, DecisionDiagram, DiagramManager
from gym_atlas.tasks.edges import ACCEPT, START, Edge, check_size


@dataclass(eq=False, repr=False)
class TaskState:
    """The remainder of a task. The outcomes of `transitions` are its successor states."""

    can_finish: bool
    transitions: DecisionDiagram


# No step is taken from these three, so their transitions are never read.
DONE, FAILED, _SELF_LOOP = (
    TaskState(can_finish, DecisionDiagram(0)) for can_finish in (True, False, False)
)


class TaskComposer:
    """The operators of the task language."""

    def __init__(self, diagrams: DiagramManager) -> None:
        self.diagrams = diagrams
        self._states: dict[DecisionDiagram, TaskState] = {}

    def build_reach(self, condition: DecisionDiagram) -> TaskState:
        """Build the task that completes on the first step on which `condition` holds."""
        transitions = self.diagrams.map_outcomes(lambda holds: DONE if holds else None, condition)
        return self._build_states(None, lambda _: transitions)

    def build_sequence(self, tasks: Sequence[TaskState]) -> TaskState:
        """Build the task that starts each of `tasks` one step after the previous completes."""

        def prepend_task(suffix: TaskState, task: TaskState) -> TaskState:
            def get_successor_key(state: TaskState) -> Hashable:
                return suffix if state is DONE else _get_inner_key(state)

            return self._build_states(
                (task,),
                lambda key: self.diagrams.map_outcomes(get_successor_key, key[0].transitions),
            )

        return reduce(prepend_task, reversed(tasks))

    def build_choice(self, tasks: Sequence[TaskState]) -> TaskState:
        """Build the task that runs `tasks` in parallel, until one completes or all have failed."""

        def join_states(first: TaskState, second: TaskState) -> Hashable:
            if first is DONE or second is DONE:
                return DONE
            if first is FAILED or second is FAILED:
                return second if first is FAILED else first
            return first, second

        def get_transitions(pair: tuple[TaskState, TaskState]) -> DecisionDiagram:
            return self.diagrams.apply_operator(
                join_states, pair[0].transitions, pair[1].transitions
            )

        return reduce(
            lambda first, second: self._build_states((first, second), get_transitions), tasks
        )

    def build_avoid(self, danger: DecisionDiagram, task: TaskState) -> TaskState:
        """Build the task that fails if `danger` holds before the step that completes `task`."""

        def apply_guard(is_violated: bool, state: TaskState) -> Hashable:
            return FAILED if is_violated and state is not DONE else _get_inner_key(state)

        return self._build_states(
            (task,),
            lambda key: self.diagrams.apply_operator(apply_guard, danger, key[0].transitions),
        )

    def build_any_order(self, tasks: Sequence[TaskState]) -> TaskState:
        """Build the task that runs `tasks` in parallel, until all complete or one has failed.

        One step completes at most one task, so `n` propositions need `n` edges per state. An edge
        for each subset that could hold together would need `2 ** n`.
        """

        def get_transitions(subtasks: tuple[TaskState, ...]) -> DecisionDiagram:
            def append_state(earlier_states: Any, state: TaskState) -> Hashable:
                if earlier_states is FAILED or state is FAILED:
                    return FAILED
                if state is not DONE:
                    return (*earlier_states, state)
                return (
                    *earlier_states,
                    subtasks[len(earlier_states)] if DONE in earlier_states else DONE,
                )

            def get_remaining_states(next_states: Any) -> Hashable:
                if isinstance(next_states, TaskState):
                    return FAILED
                return tuple(state for state in next_states if state is not DONE) or DONE

            joint = self.diagrams.make_leaf(())
            for subtask in subtasks:
                joint = self.diagrams.apply_operator(append_state, joint, subtask.transitions)
            return self.diagrams.map_outcomes(get_remaining_states, joint)

        return self._build_states(tuple(tasks), get_transitions)

    def build_edges(self, task: TaskState) -> list[Edge]:
        """Convert `task` to edges in firing order."""
        states, state_numbers = [task], {task: START, DONE: ACCEPT}
        edges: list[Edge] = []
        for state in states:
            for target, conjunctions in [] if state is FAILED else self._order_exits(state):
                if target not in state_numbers:
                    state_numbers[target] = len(state_numbers)
                    states.append(target)
                pair = state_numbers[state], state_numbers[target]
                edges += [Edge(*pair, literals, float(target is DONE)) for literals in conjunctions]
                check_size(len(state_numbers), len(edges))
        return edges

    def _order_exits(self, state: TaskState) -> list[tuple[TaskState, list[Conjunction]]]:
        """Order a state's edges to keep them short: an edge need not exclude the earlier ones."""
        diagrams = self.diagrams
        targets = [
            target for target in diagrams.list_outcomes(state.transitions) if target is not state
        ]
        conditions = {
            target: diagrams.find_condition(state.transitions, target) for target in targets
        }
        exits, covered = [], diagrams.never
        while conditions:
            covers = {
                target: self._find_cover(required, covered)
                for target, required in conditions.items()
            }
            target, cover = min(covers.items(), key=lambda item: _compute_cover_cost(item[1]))
            exits.append((target, cover))
            covered = diagrams.apply_or(covered, conditions.pop(target))
        return exits

    def _find_cover(self, required: DecisionDiagram, covered: DecisionDiagram) -> list[Conjunction]:
        diagrams = self.diagrams
        # An edge without literals never fires, so "otherwise" and "always" need explicit literals.
        if required is diagrams.always:
            return [(sign + diagrams.propositions[0],) for sign in ("", "-")]
        allowed = diagrams.apply_or(required, covered)
        return diagrams.find_cover(required, required if allowed is diagrams.always else allowed)

    def _build_states(
        self, start: Hashable, get_transitions: Callable[[Any], DecisionDiagram]
    ) -> TaskState:
        """Build the states of a new task, depth first from the key `start`.

        `get_transitions` takes a key that represents an unbuilt state. The outcomes of the diagram
        that it returns are built states or further keys.
        """
        transitions: dict[Hashable, DecisionDiagram] = {}
        built_states: dict[Hashable, TaskState] = {}
        stack = [start]
        while stack:
            key = stack[-1]
            if key not in transitions:
                transitions[key] = get_transitions(key)
                check_size(len(transitions), 0)
                outcomes = self.diagrams.list_outcomes(transitions[key])
                stack += [
                    outcome
                    for outcome in outcomes
                    if not (isinstance(outcome, TaskState) or outcome in transitions)
                ]
            elif stack.pop() not in built_states:
                built_states[key] = _SELF_LOOP
                built_states[key] = self._intern_state(
                    self._replace_outcomes(transitions[key], built_states)
                )
        return built_states[start]

    def _intern_state(self, transitions: DecisionDiagram) -> TaskState:
        """Return the unique state with `transitions`, in which `_SELF_LOOP` means that state."""
        if transitions not in self._states:
            targets = self.diagrams.list_outcomes(transitions)
            new_state = TaskState(any(target.can_finish for target in targets), transitions)
            # If a successor has the same transitions, it is this state: reuse it.
            for state in (*targets, new_state):
                if state.transitions.support_mask & ~transitions.support_mask == 0:
                    resolved_transitions = self._replace_outcomes(transitions, {_SELF_LOOP: state})
                    if state is new_state or resolved_transitions is state.transitions:
                        state.transitions, self._states[transitions] = resolved_transitions, state
                        break
        return self._states[transitions]

    def _replace_outcomes(
        self, transitions: DecisionDiagram, replacements: dict[Hashable, TaskState]
    ) -> DecisionDiagram:
        return self.diagrams.map_outcomes(
            lambda outcome: replacements.get(outcome, outcome), transitions
        )


def _get_inner_key(state: TaskState) -> Hashable:
    """Return the key for a state of an inner task, or the state itself if it is terminal."""
    return state if state in (DONE, FAILED) else (state,)


def _compute_cover_cost(cover: list[Conjunction]) -> tuple[int, int]:
    """Rank by negations first: most of them only exclude an edge that could be ordered earlier."""
    literals = [literal for conjunction in cover for literal in conjunction]
    return sum(literal.startswith("-") for literal in literals), len(literals)
