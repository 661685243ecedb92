"""Multi-terminal binary decision diagrams: functions from a step's propositions to any outcome.

Diagrams are reduced, ordered and shared, so equivalent diagrams are the same object.
"""

import operator
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from gym_atlas.tasks.edges import MAX_LITERALS, check_size

MAX_OPERATIONS = 300_000
"""The limit on node operations for one task. Reaching it takes about a second."""

_LEAF = sys.maxsize

type Conjunction = tuple[str, ...]


@dataclass(eq=False, repr=False, slots=True)
class DecisionDiagram:
    """A test of the proposition at `level`, or a leaf that holds an outcome."""

    level: int
    outcome: Any = None
    support_mask: int = 0  # a bit for each level at or below this node
    if_false: "DecisionDiagram" = field(init=False)
    if_true: "DecisionDiagram" = field(init=False)

    def get_cofactors(self, level: int) -> tuple["DecisionDiagram", "DecisionDiagram"]:
        """Return the subdiagrams for a false and for a true proposition at `level`."""
        return (self.if_false, self.if_true) if level == self.level else (self, self)


class DiagramManager:
    """Builds the diagrams of one task. Raises ValueError after `MAX_OPERATIONS` operations."""

    def __init__(self) -> None:
        self.propositions: list[str] = []  # by level, in order of first mention
        self._nodes: dict[Hashable, DecisionDiagram] = {}
        self._results: dict[Hashable, DecisionDiagram] = {}
        self._covers: dict[Hashable, tuple[list[Conjunction], DecisionDiagram]] = {}
        self._operation_count = 0
        self.never, self.always = self.make_leaf(False), self.make_leaf(True)

    def make_leaf(self, outcome: Hashable) -> DecisionDiagram:
        """Return the constant diagram for `outcome`."""
        return self._nodes.setdefault((_LEAF, outcome), DecisionDiagram(_LEAF, outcome))

    def make_variable(self, name: str) -> DecisionDiagram:
        """Return the condition that the proposition `name` is true."""
        if name not in self.propositions:
            self.propositions.append(name)
        return self._make_node(self.propositions.index(name), self.never, self.always)

    def apply_and(self, first: DecisionDiagram, second: DecisionDiagram) -> DecisionDiagram:
        return self.apply_operator(operator.and_, first, second)

    def apply_or(self, first: DecisionDiagram, second: DecisionDiagram) -> DecisionDiagram:
        return self.apply_operator(operator.or_, first, second)

    def apply_and_not(self, first: DecisionDiagram, second: DecisionDiagram) -> DecisionDiagram:
        return self.apply_operator(operator.gt, first, second)

    def find_condition(self, diagram: DecisionDiagram, outcome: Hashable) -> DecisionDiagram:
        """Return the condition under which `diagram` evaluates to `outcome`."""
        return self.apply_operator(operator.eq, diagram, self.make_leaf(outcome))

    def map_outcomes(
        self, rule: Callable[[Any], Hashable], diagram: DecisionDiagram
    ) -> DecisionDiagram:
        """Return `diagram` with `rule` applied to each outcome."""
        return self.apply_operator(lambda outcome, _: rule(outcome), diagram, self.always)

    def apply_operator(
        self, rule: Callable[[Any, Any], Hashable], first: DecisionDiagram, second: DecisionDiagram
    ) -> DecisionDiagram:
        """Return the diagram of `rule` applied to the outcomes of `first` and `second`."""
        key = rule, first, second
        if key not in self._results:
            self._count_operations(1)
            level = min(first.level, second.level)
            if level == _LEAF:
                self._results[key] = self.make_leaf(rule(first.outcome, second.outcome))
            else:
                (first_0, first_1), (second_0, second_1) = (
                    first.get_cofactors(level),
                    second.get_cofactors(level),
                )
                if_false = self.apply_operator(rule, first_0, second_0)
                if_true = self.apply_operator(rule, first_1, second_1)
                self._results[key] = self._make_node(level, if_false, if_true)
        return self._results[key]

    def list_outcomes(self, diagram: DecisionDiagram) -> list[Any]:
        """List a diagram's outcomes, with those of earlier propositions first."""
        seen: dict[DecisionDiagram, None] = {}
        stack = [diagram]
        while stack:
            node = stack.pop()
            if node not in seen and node.level != _LEAF:
                stack += node.if_false, node.if_true
            seen[node] = None
        self._count_operations(len(seen))
        return [node.outcome for node in seen if node.level == _LEAF]

    def find_cover(self, required: DecisionDiagram, allowed: DecisionDiagram) -> list[Conjunction]:
        """Return a small set of conjunctions whose union contains `required`, within `allowed`."""
        return self._compute_cover(required, allowed)[0]

    def _compute_cover(
        self, required: DecisionDiagram, allowed: DecisionDiagram
    ) -> tuple[list[Conjunction], DecisionDiagram]:
        """Minato and Morreale's irredundant sum of products, and the condition that it covers."""
        if required is self.never:
            return [], self.never
        if allowed is self.always:
            return [()], self.always
        if (required, allowed) not in self._covers:
            level = min(required.level, allowed.level)
            (required_0, required_1), (allowed_0, allowed_1) = (
                required.get_cofactors(level),
                allowed.get_cofactors(level),
            )
            if_true, covered_1 = self._compute_cover(
                self.apply_and_not(required_1, allowed_0), allowed_1
            )
            if_false, covered_0 = self._compute_cover(
                self.apply_and_not(required_0, allowed_1), allowed_0
            )
            uncovered = self.apply_or(
                self.apply_and_not(required_0, covered_0), self.apply_and_not(required_1, covered_1)
            )
            independent, covered = self._compute_cover(
                uncovered, self.apply_and(allowed_0, allowed_1)
            )

            name = self.propositions[level]
            conjunctions = [(name, *rest) for rest in if_true] + [
                (f"-{name}", *rest) for rest in if_false
            ]
            conjunctions += independent
            check_size(0, len(conjunctions))
            self._count_operations(len(conjunctions))
            covered = self.apply_or(covered, self._make_node(level, covered_0, covered_1))
            self._covers[required, allowed] = conjunctions, covered
        return self._covers[required, allowed]

    def _make_node(
        self, level: int, if_false: DecisionDiagram, if_true: DecisionDiagram
    ) -> DecisionDiagram:
        if if_false is if_true:
            return if_true
        key = level, if_false, if_true
        if key not in self._nodes:
            support_mask = 1 << level | if_false.support_mask | if_true.support_mask
            if support_mask.bit_count() > MAX_LITERALS:  # which also bounds the recursion above
                raise ValueError(f"one step depends on more than {MAX_LITERALS} propositions")
            node = self._nodes[key] = DecisionDiagram(level, support_mask=support_mask)
            node.if_false, node.if_true = if_false, if_true
        return self._nodes[key]

    def _count_operations(self, operation_count: int) -> None:
        self._operation_count += operation_count
        if self._operation_count > MAX_OPERATIONS:
            raise ValueError(
                "the task has too many combinations: "
                f"it is past the limit of {MAX_OPERATIONS} operations"
            )
