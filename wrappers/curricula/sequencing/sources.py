"""Source tasks for a `TaskSequencer`: simplifications of a task, and sub-goals within it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from gym_atlas.key_lock.layout import BEACON, FLOOR, KEY, LOCK, PIT, Layout, Subgoal
from gym_atlas.key_lock.rules import STEP_LIMIT, SUCCESS
from gym_atlas.key_lock.tables import build_transition_table
from gym_atlas.problems.problem import Problem
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.sequencing.sequencer import Samples
from gym_atlas.wrappers.spaces import AtlasSpace, EditSettings
from gym_atlas.wrappers.spaces.atlas import HINDSIGHT_EDITS, MUTATIONS, parse_edit_mask

SIMPLIFICATION_EDITS = (
    "remove_state",
    "remove_wall",
    "remove_object",
    "remove_rooms",
    "move_agent",
)
SUBGOAL_EDITS = ("preceding", "succeeding")
_ATTEMPTS_PER_MUTATION = 16


class AtlasSources:
    """Creates ATLAS source tasks with shorter plans, each by one edit or one hindsight split.

    Args:
        space: A space whose size limits fit the tasks. A source's plan must fit both the
            space's step limit and `Samples.step_limit`.
        count: The maximum number of sources per task. The edits contribute in round-robin order.
        edits: Names of mutations and hindsight edits. Hindsight edits need `Samples.actions`.

    Raises:
        ValueError: If `space` is not an `AtlasSpace`, `count` is below 1, or `edits` has
            weights or an unknown name.
    """

    def __init__(
        self,
        space: AtlasSpace | None = None,
        *,
        count: int = 4,
        edits: Sequence[str] = (*SUBGOAL_EDITS, *SIMPLIFICATION_EDITS),
    ) -> None:
        if space is not None and not isinstance(space, AtlasSpace):
            raise ValueError(f"space must be an AtlasSpace, got {space!r}")
        self.space = space or AtlasSpace(caves="empty")  # whose tasks may also name at_goal
        self.count = validation.validate_integer("count", count, 1)
        if isinstance(edits, Mapping):
            raise ValueError(f"edits must be names without weights (round-robin), got {edits!r}")
        self.edits = [edits] if isinstance(edits, str) else list(edits)
        parse_edit_mask("edit", self.edits, (*MUTATIONS, *HINDSIGHT_EDITS))

    def __call__(
        self, task: Problem, samples: Samples | None, rng: np.random.Generator
    ) -> list[Problem]:
        """Return up to `count` distinct problems whose plans are shorter than that of `task`."""
        parent = self.space.pack(task)
        (length,), _ = self.space.plan_problems(parent)
        max_length = (samples and samples.step_limit) or self.space.rules.max_steps
        if length >= 0:  # if no plan was found for the task, any plan counts as shorter
            max_length = min(max_length, length - 1)
        by_edit = []
        for name in self.edits:
            shorter = self._select_shorter_problems(
                self._create_children(parent, name, samples, rng), max_length
            )
            # Prefer the longest completed prefix, which is at the limit of the learner's ability.
            by_edit.append(shorter[::-1] if name == "preceding" else shorter)
        interleaved = zip_longest(
            *(by_edit[edit_index] for edit_index in rng.permutation(len(by_edit)))
        )
        sources = dict.fromkeys(chain.from_iterable(interleaved))
        return [source for source in sources if source not in (None, task)][: self.count]

    def _create_children(
        self, parent: Array, name: str, samples: Samples | None, rng: np.random.Generator
    ) -> Array:
        if name not in HINDSIGHT_EDITS:
            return self.space.edit_problems(
                parent.repeat(_ATTEMPTS_PER_MUTATION), EditSettings([name]), rng
            )[0]
        if samples is None or samples.actions is None or samples.lengths is None:
            raise ValueError(f"the edit {name!r} needs Samples that have actions and lengths")
        parents = parent.repeat(len(samples.lengths))
        children, applied_edits = self.space.relabel_rollouts(
            parents, samples.actions, samples.lengths, [name], rng
        )
        return children[applied_edits > 0]

    def _select_shorter_problems(self, children: Array, max_length: int) -> list[Problem]:
        """Return the distinct children with a plan of 1 to `max_length` steps, shortest first."""
        children = children[np.unique(self.space.compute_ids(children), return_index=True)[1]]
        lengths, _ = self.space.plan_problems(children)
        is_shorter = (lengths > 0) & (lengths <= max_length)
        order = np.argsort(lengths, kind="stable")
        return list(self.space.unpack(children[order[is_shorter[order]]]))


class KeyLockSources:
    """Creates KeyLock source tasks: layouts that are smaller, lack a cell type, or add sub-goals.

    Args:
        least_value: The value threshold. Visited states with a higher value become sub-goals.
            `Samples.states` must have rows of `(row, column, holds_key)`.
    """

    def __init__(self, least_value: float = 100) -> None:
        self.least_value = validation.validate_number("least_value", least_value, 1)

    def __call__(self, task: Layout, samples: Samples, rng: np.random.Generator) -> list[Layout]:
        """Return the solvable simplifications of `task`, then `task` with any new sub-goals."""
        needs_rope = not (build_transition_table(task, False).outcomes == SUCCESS).any()
        step_limit = samples.step_limit or STEP_LIMIT
        layouts = _simplify_layout(task.cells)
        simpler = [layout for layout in layouts if _is_solvable(layout, needs_rope, step_limit)]
        sources = dict.fromkeys([*simpler, self._add_subgoals(task, samples)])
        return [source for source in sources if source != task]

    def _add_subgoals(self, task: Layout, samples: Samples) -> Layout:
        if samples.values is None:
            raise ValueError("sub-goals need Samples that have values")
        rewards = {subgoal[:3]: subgoal.reward for subgoal in task.subgoals}
        start = build_transition_table(task, False).states[0]
        for state, value in zip(samples.states.tolist(), samples.values.tolist(), strict=True):
            if value > self.least_value and state[:2] != [start["row"], start["column"]]:
                rewards[tuple(state)] = round(value)
        return replace(
            task,
            subgoals=tuple(Subgoal(*state_key, reward) for state_key, reward in rewards.items()),
        )


def _simplify_layout(cells: Array) -> Iterator[Layout]:
    for kind in (KEY, LOCK, PIT, BEACON):
        reduced_cells = np.where(cells == kind, FLOOR, cells)
        if (cells == kind).any() and np.isin(reduced_cells, (KEY, LOCK)).any():
            yield Layout.from_cells(reduced_cells)
    is_empty = cells == FLOOR
    if is_empty.all(1).any():
        yield Layout.from_cells(cells[~is_empty.all(1)])
    if is_empty.all(0).any():
        yield Layout.from_cells(cells[:, ~is_empty.all(0)])


def _is_solvable(layout: Layout, rope: bool, step_limit: int) -> bool:
    table, state_count = build_transition_table(layout, rope), 1
    # States are numbered breadth first, so those within a distance of the start are a prefix.
    start = 0
    for _ in range(step_limit):
        if (table.outcomes[start:state_count] == SUCCESS).any():
            return True
        start, state_count = state_count, table.next_states[start:state_count].max() + 1
        if state_count <= start:
            break
    return False
