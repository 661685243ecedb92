"""The space of ATLAS problems, with sampling, mutation, hindsight relabeling and planning."""

import copy
import reprlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import EllipsisType
from typing import Any, Self

import numpy as np

from gym_atlas.cave import are_caves
from gym_atlas.edits.hindsight import relabel_batch
from gym_atlas.edits.mutation import Edit, MutationConfig, mark_accepting_at_reset, mutate_batch
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.engine.sources import PoolSource, SamplerScratch
from gym_atlas.engine.state import EngineConfig, EnvStates
from gym_atlas.envs.config import EnvConfig
from gym_atlas.levels.room_count import count_rooms
from gym_atlas.levels.rooms import ROOM_COUNTS
from gym_atlas.levels.tiles import DOORS, FLOOR, MOVABLES, list_tiles
from gym_atlas.planner import UNDECIDED, Planner
from gym_atlas.planner.batch import MAX_BUDGET
from gym_atlas.problems.batch import ProblemBatch, ProblemCollection, ProblemList
from gym_atlas.problems.validation import validate_batch
from gym_atlas.storage.states import State
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.utils.rng import STREAM
from gym_atlas.wrappers.records import MAX_EDITS, Draws
from gym_atlas.wrappers.spaces.base import EditNames, EditSettings, is_overridden
from gym_atlas.wrappers.spaces.configured import ConfiguredSpace
from gym_atlas.wrappers.spaces.origin import find_violated_setting

DEFAULT_PLANNER_BUDGET = 20_000

EDITS = tuple(edit.name.lower() for edit in Edit)
PAPER_EDITS = EDITS[: Edit.REMOVE_STATE]
HINDSIGHT_EDITS = EDITS[Edit.PRECEDING - 1 : Edit.ACHIEVED]
MUTATIONS = tuple(name for name in EDITS if name not in HINDSIGHT_EDITS)
CAVE_EDITS = EDITS[Edit.CHANGE_TERRAIN - 1 : Edit.MOVE_START]
DEFAULT_EDITS = tuple(
    name for name in MUTATIONS if name not in ("switch_proposition", "insert_state", *CAVE_EDITS)
)


class AtlasSpace(ConfiguredSpace):
    """The problems of an ATLAS environment. The wrappers create this space by default.

    A problem is a record with the fields of a `ProblemBatch`. In a wrapper, the space inherits
    every unspecified setting from the environment.

    >>> space = AtlasSpace(rooms=1)
    >>> space.unpack(space.sample(2, np.random.default_rng(0)))[0].level.width
    7

    Args:
        config: An environment's config, or None to create one from `keywords`.
        max_episode_steps: The maximum length of a valid plan. Defaults to the environment's
            limit, or 512.
        planner_budget: The maximum planner work for one sampled or edited problem.
        **keywords: The fields of `EnvConfig`.

    Raises:
        ValueError: If a setting is invalid.
    """

    edits = EDITS

    def __init__(
        self,
        config: EnvConfig | None = None,
        max_episode_steps: int | EllipsisType | None = ...,
        planner_budget: int = DEFAULT_PLANNER_BUDGET,
        **keywords: Any,
    ) -> None:
        self.planner_budget = validation.validate_integer(
            "planner_budget", planner_budget, 1, MAX_BUDGET
        )
        self.has_custom_mutate = is_overridden(self, AtlasSpace, "mutate")
        self._has_custom_sample = is_overridden(self, AtlasSpace, "sample")
        self._is_in_custom_mutate = False
        if self.has_custom_mutate:
            self.edits = (*EDITS, "mutate")
        self._initialise_settings(config, max_episode_steps, keywords)

    def set_step_limit(self, step_limit: int) -> bool:
        is_changed = super().set_step_limit(step_limit)
        if self._simplest is not None:
            self._simplest.set_step_limit(step_limit)
        return is_changed

    def _apply_config(self, config: EnvConfig, step_limit: int) -> None:
        super()._apply_config(config, step_limit)
        self._sampler_scratch = SamplerScratch.create_empty(self.limits, self.rules)
        self._state_scratch = np.zeros((2, self.limits.max_states), np.int16)
        self._simplest: Self | None = None
        vars(self).pop("example", None)

    def _apply_rules(self, rules: EngineConfig) -> None:
        planner = Planner(self.limits, rules, self.planner_budget)
        self.rules, self.planner, self._source = rules, planner, self.config.make_source(rules)
        vars(self).pop("_pool", None)

    @cached_property
    def example(self) -> Array:
        arrays = ProblemBatch.create_empty(0, self.limits)._asdict()
        return np.zeros(0, [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        batch = ProblemBatch.create_empty(n, self.limits)
        self._source.fill_batch(batch, np.arange(n, dtype=np.int64), _create_streams(n, rng))
        return self._to_records(batch)

    def draw(self, n: int, rng: np.random.Generator) -> Draws:
        if self._has_custom_sample or not isinstance(self._source, PoolSource):
            return super().draw(n, rng)
        return self._pool.take(rng.integers(self._pool.size, size=n))

    @cached_property
    def _pool(self) -> Draws:
        """The fixed problems, planned once with a full budget. Undecided ones count as solvable."""
        assert isinstance(self._source, PoolSource)
        planner, problems = (
            Planner(self.limits, self.rules),
            self._to_records(self._source.problems),
        )
        lengths = planner.lengths(self._source.problems)
        draws = Draws.of(problems, self.compute_ids(problems))
        draws.tickets["plan_length"] = np.where(lengths == UNDECIDED, planner.max_steps, lengths)
        return draws

    def mutate(self, problems: Array, rng: np.random.Generator) -> Array:
        return self._apply_edits(problems, EditSettings(), rng)[0]

    def check_edits(self, edits: EditSettings) -> None:
        if self.has_custom_mutate and edits != EditSettings(count=edits.count):
            raise ValueError(
                "edits, max_rooms and max_states configure the built-in edits, which "
                f"{type(self).__name__}.mutate replaces: omit them"
            )
        self._create_mutation_config(edits)

    def edit_problems(
        self, problems: Array, edits: EditSettings, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        # An overriding `mutate` may itself call `edit_problems`, for the built-in edits.
        if not self.has_custom_mutate or self._is_in_custom_mutate or edits.names is not None:
            return self._apply_edits(problems, edits, rng)
        try:
            self._is_in_custom_mutate = True
            children, applied_edits = super().edit_problems(problems, edits, rng)
        finally:
            self._is_in_custom_mutate = False
        applied_edits *= len(self.edits)  # the number of "mutate"
        is_rejected = ~self._find_playable(children)
        children[is_rejected], applied_edits[is_rejected] = problems[is_rejected], 0
        return children, applied_edits

    def _find_playable(self, problems: Array) -> Array:
        """Return a mask of the problems whose episodes have not ended at reset."""
        is_accepting = np.empty(len(problems), np.bool_)
        mark_accepting_at_reset(
            to_problem_batch(problems), self.rules, self._sampler_scratch, is_accepting
        )
        return ~is_accepting

    def _validate_result(self, problems: Any, method: str) -> Array:
        if method == "sample" and not self._has_custom_sample:
            return np.asarray(problems)
        try:
            return AtlasSpace.checked(self, problems)
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}.{method}: {error}") from error

    def _apply_edits(
        self, problems: Array, edits: EditSettings, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        children = ProblemBatch.create_empty(len(problems), self.limits)
        applied_edits = np.zeros((len(problems), MAX_EDITS), np.uint8)
        parents, mutation_config, streams = (
            to_problem_batch(problems),
            self._create_mutation_config(edits),
            _create_streams(1, rng),
        )
        mutate_batch(
            children,
            parents,
            applied_edits,
            mutation_config,
            self.rules,
            self._sampler_scratch,
            self._state_scratch,
            streams,
        )
        return self._to_records(children), applied_edits

    def relabel_rollouts(
        self,
        problems: Array,
        actions: Array,
        lengths: Array,
        names: EditNames,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Return a relabeled problem per rollout, and its edit number: 0 where none applied."""
        parents, children = (
            to_problem_batch(problems),
            ProblemBatch.create_empty(len(problems), self.limits),
        )
        if actions.shape[:1] != lengths.shape or ((actions < 0) | (actions >= NUM_ACTIONS)).any():
            raise ValueError(
                f"expected actions from 0 to {NUM_ACTIONS - 1}, a row for each problem "
                f"({len(lengths)} rows), got {actions!r}"
            )
        edit_numbers = np.zeros(len(problems), np.uint8)
        relabel_batch(
            children,
            parents,
            np.ascontiguousarray(actions, np.uint8),
            lengths.astype(np.int64),
            *parse_edits("hindsight edit", names, HINDSIGHT_EDITS),
            edit_numbers,
            EnvStates.from_problems(parents, self.limits, self.rules),
            self.rules,
            self._sampler_scratch,
            self._state_scratch,
            np.zeros(3 * self.rules.view_size**2, np.uint8),
            _create_streams(1, rng),
        )
        return self._to_records(children), edit_numbers

    def plan_problems(self, problems: Array) -> tuple[Array, int]:
        """Return each problem's plan length, negative without a plan, and the total work."""
        results = self.planner.judge(to_problem_batch(problems))
        return results["length"], int(results["work"].sum())

    def simplest(self) -> Self:
        if self._has_custom_sample and not is_overridden(self, AtlasSpace, "simplest"):
            raise ValueError(
                f"from_scratch=True needs a simplest method on {type(self).__name__}, "
                "which overrides sample"
            )
        if self._simplest is None:
            overrides: dict[str, Any] = {
                "problems": None,
                "rooms": 1,
                "objects": 1,
                "task_length": 1,
            }
            overrides |= {"caves": "empty" if self._has_only_caves() else None}
            config = replace(self.config, **overrides, **self.limits._asdict())
            space = copy.copy(self)
            space._apply_config(config, self.step_limit)
            self._simplest = space
        return self._simplest

    def check_origin(self, saved: State, is_sampled: bool) -> None:
        draws = self.restored(saved)
        if not draws.size:
            return
        # Files without settings were written with the space's settings, not the environment's.
        step_limit = max(self.max_episode_steps, self._standalone_step_limit)
        if (max_plan_length := draws.tickets["plan_length"].max()) > step_limit:
            raise ValueError(
                f"max_episode_steps is {step_limit}, and a saved plan has {max_plan_length} steps"
            )
        is_custom = self._has_custom_sample or is_overridden(self, AtlasSpace, "simplest")
        if not is_sampled or is_custom:
            return
        configs = [self.config, self._standalone_config]
        configs += [] if self._simplest is None else [self._simplest.config]
        generations = draws.tickets["generation"]  # edits may leave the sampler's range
        if name := find_violated_setting(
            to_problem_batch(draws.problems[generations == 0]), configs
        ):
            value = reprlib.repr(self.get_settings()[name])
            raise ValueError(f"{name} is {value}, which excludes a saved problem")
        pools = [config.fixed_problems for config in configs]
        if all(pool is not None for pool in pools):
            ids = [self.compute_ids(self.pack(ProblemList(pool))) for pool in pools if pool]
            if not np.isin(draws.tickets["parent"][generations == 1], np.concatenate(ids)).all():
                raise ValueError(
                    "the parent of a saved problem is not among problems=: got the parent ids "
                    f"{np.unique(draws.tickets['parent'][generations == 1])}"
                )

    def reset_arguments(self, problem: Any) -> dict[str, Any]:
        return {"options": {"problem": to_problem_batch(np.array([problem])).problem(0)}}

    def describe(self, problems: Array) -> dict[str, float]:
        batch, rooms = to_problem_batch(problems), np.zeros(len(problems), np.int64)
        count_rooms(batch.grids, self._sampler_scratch.flood, rooms)
        objects = np.isin(batch.grids, list_tiles(MOVABLES | DOORS)).sum((1, 2))
        metrics = {
            "rooms": rooms,
            "objects": objects + (batch.headers["pocket"] != FLOOR),
            "states": batch.edges.max((1, 2), initial=ACCEPT) + 1,
        }
        return {name: float(values.sum() / max(len(values), 1)) for name, values in metrics.items()}

    def pack(self, problems: ProblemCollection) -> Array:
        """Convert `Problem` objects to this space's array format. The inverse of `unpack`.

        Args:
            problems: The problems.

        Returns:
            A structured array with one record per problem.

        Raises:
            ValueError: If a problem exceeds the space's limits.
        """
        return self._to_records(self.config.fit_problems(ProblemBatch.pack(problems)))

    def unpack(self, problems: Array) -> ProblemList:
        """Convert this space's array format to `Problem` objects.

        Args:
            problems: A structured array, such as `Draws.problems`.

        Returns:
            A `ProblemList` in the same order.
        """
        return ProblemList(to_problem_batch(problems))

    def checked(self, problems: Any) -> Array:
        if not isinstance(problems, np.ndarray):
            raise ValueError(
                f"expected an array of ATLAS problems, as pack returns, got {type(problems)}"
            )
        if problems.dtype.names != ProblemBatch._fields or problems.ndim != 1:
            raise ValueError(f"expected ATLAS problems, got an array of {problems.dtype}")
        return self._to_records(
            self.config.fit_problems(validate_batch(to_problem_batch(problems)._asdict()))
        )

    def _to_records(self, batch: ProblemBatch) -> Array:
        records = np.empty(batch.size, self.example.dtype)
        for name, array in zip(batch._fields, batch, strict=True):
            records[name] = array
        return records

    def _has_only_caves(self) -> bool:
        fixed_problems = self.config.fixed_problems
        return (
            self.config.caves is not None
            if fixed_problems is None
            else all(are_caves(fixed_problems))
        )

    def _create_mutation_config(self, edits: EditSettings) -> MutationConfig:
        names = (DEFAULT_EDITS, CAVE_EDITS) if edits.names is None else (edits.names,) * 2
        rooms = max(ROOM_COUNTS) if edits.max_rooms is None else edits.max_rooms
        states = self.limits.max_states if edits.max_states is None else edits.max_states
        with validation.add_error_key("edits"):
            edit_mask, weights = parse_edits("edit", names[0], MUTATIONS)
        return MutationConfig(
            edit_mask,
            parse_edit_mask("edit", names[1], MUTATIONS),
            *validation.validate_integer_range("edits_per_child", edits.count, 1, MAX_EDITS - 1),
            validation.validate_integer("max_rooms", rooms, 1),
            min(validation.validate_integer("max_states", states, 2), self.limits.max_states),
            weights,
        )


def to_problem_batch(problems: Array) -> ProblemBatch:
    """Copy an `AtlasSpace` structured array into a `ProblemBatch` of contiguous arrays."""
    return ProblemBatch(*[np.array(problems[name], order="C") for name in ProblemBatch._fields])


def parse_edit_mask(kind: str, names: EditNames, known_names: tuple[str, ...]) -> int:
    """Return the bit mask of the `Edit`s in `names`, which must be among `known_names`."""
    return parse_edits(kind, names, known_names)[0]


def parse_edits(kind: str, names: EditNames, known_names: tuple[str, ...]) -> tuple[int, Array]:
    """Return the bit mask of the `Edit`s with a positive weight, and `sample_edit`'s weights.

    A name in a list has the weight 1 for each time that it appears.
    """
    name_list = [names] if isinstance(names, str) else validation.validate_list(f"{kind}s", names)
    validation.check_known_keys(kind, name_list, known_names)
    weights = np.zeros(len(EDITS) + 1)
    for name, weight in (names if isinstance(names, Mapping) else Counter(name_list)).items():
        weights[EDITS.index(name) + 1] = validation.validate_number(
            f"the weight of {kind} {name!r}", weight, 0
        )
    (edit_numbers,) = weights.nonzero()
    if not len(edit_numbers):
        raise ValueError(f"expected at least one {kind} with a positive weight, got {names!r}")
    weights /= weights.max()
    is_uniform = (weights[edit_numbers] == 1).all()
    return sum(1 << number for number in edit_numbers.tolist()), weights[
        : 0 if is_uniform else None
    ]


def _create_streams(n: int, rng: np.random.Generator) -> Array:
    return np.asarray(rng.bit_generator.random_raw(n)).view(STREAM)
