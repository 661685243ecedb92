"""Conversion of BabyAI instructions to reward machines.

BabyAI verifies actions, but a reward machine observes only states. An action appears as a change of
state, so each clause is one condition on a step followed by another on the next step.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from minigrid.envs.babyai.core import verifier
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel

from gym_atlas.levels.level import Level
from gym_atlas.levels.minigrid import list_objects, unwrap_minigrid_env
from gym_atlas.levels.tiles import GOAL
from gym_atlas.problems.problem import Problem
from gym_atlas.tasks.composition import DONE, TaskComposer, TaskState
from gym_atlas.tasks.decision_diagrams import DecisionDiagram, DiagramManager
from gym_atlas.tasks.edges import Edge
from gym_atlas.tasks.reward_machine import RewardMachine
from gym_atlas.utils import validation

_MOVABLE_TYPES = ("ball", "box", "key")
_TERRAIN_NAMES = ("wall", "floor", "moss", "lava")
_INSTRUCTION_CLASSES = (
    *(verifier.GoToInstr, verifier.PickupInstr, verifier.OpenInstr, verifier.PutNextInstr),
    *(verifier.BeforeInstr, verifier.AfterInstr, verifier.AndInstr),
)
_VERIFIER_METHODS = ("verify", "verify_action", "reset_verifier", "update_objs_poss")
_WAITING, _ARMED, _MET = "waiting", "armed", "met"  # armed: `before` held on the last step
_IGNORED = "unwatched"  # this step neither arms nor satisfies the clause


class _Clause(NamedTuple):
    before: DecisionDiagram
    after: DecisionDiagram
    at_reset: str = _WAITING
    when_reached: str = _WAITING  # the phase on the step that completes the previous stage


class _Progress(NamedTuple):
    stage: int
    phases: tuple[str, ...]  # of the stage's clauses


def from_babyai(env: Any, *, substitutes: Mapping[Any, str] | None = None) -> Problem:
    """Convert the level and the instruction of a BabyAI environment that has just been reset.

    Args:
        env: The environment, wrapped or not.
        substitutes: As in `Level.from_minigrid`, with only "wall", "floor", "moss" and "lava" as
            replacements: an object could match the instruction.

    Returns:
        The equivalent problem.

    Raises:
        ValueError: If `env` is not a BabyAI environment at step 0, or a level or a reward machine
            cannot express it. The message gives the reason.
    """
    minigrid_env = unwrap_minigrid_env(env)
    if not isinstance(getattr(minigrid_env, "instrs", None), verifier.Instr):
        raise ValueError(f"expected a BabyAI environment, got {type(minigrid_env).__name__}")
    if minigrid_env.step_count:
        raise ValueError(f"convert straight after reset(): this is step {minigrid_env.step_count}")
    if type(minigrid_env).step is not RoomGridLevel.step:
        raise ValueError(
            f"a reward machine cannot express the rules in {type(minigrid_env).__name__}.step"
        )
    level, diagrams = Level.from_minigrid(minigrid_env, substitutes=substitutes), DiagramManager()
    for replacement in (substitutes or {}).values():
        validation.validate_choice(
            "a substitute in from_babyai", replacement.strip().lower(), _TERRAIN_NAMES
        )
    if (level.grid == GOAL).any():
        raise ValueError(
            "a goal ends a BabyAI episode with a reward, whatever the instruction: "
            "replace it, as in substitutes={'goal': 'floor'}"
        )
    stages = _InstructionTranslator(minigrid_env, diagrams).build_stages(minigrid_env.instrs)
    return Problem(level, RewardMachine(_build_edges(stages, diagrams)))


class _InstructionTranslator:
    def __init__(self, minigrid_env: Any, diagrams: DiagramManager) -> None:
        self.minigrid_env, self.diagrams = minigrid_env, diagrams

    def build_stages(self, instruction: Any) -> list[list[_Clause]]:
        """Return the sequential stages. The clauses of one stage may be met in any order."""
        if not any(
            _uses_builtin_verifier(instruction, builtin_class)
            for builtin_class in _INSTRUCTION_CLASSES
        ):
            raise self._create_error(f"{type(instruction).__name__} is not a known instruction")
        if getattr(instruction, "strict", False):
            raise self._create_error("strict mode checks actions, which no proposition observes")
        if not isinstance(instruction, verifier.SeqInstr):
            return [[self._build_clause(instruction)]]
        first, second = (
            self.build_stages(instruction.instr_a),
            self.build_stages(instruction.instr_b),
        )
        if isinstance(instruction, verifier.AndInstr):
            return [first[0] + second[0]]
        return second + first if isinstance(instruction, verifier.AfterInstr) else first + second

    def _build_clause(self, instruction: Any) -> _Clause:
        always, and_not, minigrid_env = (
            self.diagrams.always,
            self.diagrams.apply_and_not,
            self.minigrid_env,
        )
        match instruction:
            case verifier.GoToInstr(desc=target):
                facing = self._build_disjunction(
                    f"front_{name}" for name in self._find_patterns(target, "door")
                )
                # BabyAI verifies nothing at reset, but a reward machine does.
                is_facing_target = minigrid_env.grid.get(*minigrid_env.front_pos) in target.obj_set
                return _Clause(always, facing, _WAITING if is_facing_target else _ARMED, _ARMED)
            case verifier.PickupInstr(desc=target):
                holding = self._build_disjunction(
                    f"carrying_{name}" for name in self._find_patterns(target)
                )
                at_reset = _WAITING if minigrid_env.carrying in target.obj_set else _ARMED
                return _Clause(and_not(always, holding), holding, at_reset)
            case verifier.OpenInstr(desc=target):
                doors = self._find_patterns(target, "door")
                facing = self._build_disjunction(f"front_{door}" for door in doors)
                is_open = self._build_disjunction(f"front_{door}_open" for door in doors)
                return _Clause(and_not(facing, is_open), is_open)
        moved_patterns = self._find_patterns(instruction.desc_move)  # of a PutNextInstr
        fixed_patterns = self._find_patterns(instruction.desc_fixed, "door")
        holding = self._build_disjunction(f"carrying_{moved}" for moved in moved_patterns)
        beside = self._build_disjunction(
            f"next_{moved}_{fixed}" for moved in moved_patterns for fixed in fixed_patterns
        )
        # BabyAI first records the carried object after step 1, so it misses a drop on that step.
        at_reset = _IGNORED if minigrid_env.carrying else _WAITING
        return _Clause(holding, and_not(beside, holding), at_reset)

    def _find_patterns(self, description: Any, *extra_types: str) -> list[str]:
        """Return the names of patterns that match the described objects and no others."""
        types = (*_MOVABLE_TYPES, *extra_types)
        # Without a type, a description matches walls too, which count unless it must be carried.
        if extra_types and (terrain := {cell.type for cell in description.obj_set} - {*types}):
            raise self._create_error(f"it matches a {min(terrain)}, which no proposition names")
        type_colour_pairs: set[tuple[str, str | None]] = (
            {(description.type, description.color)}
            if description.type and not description.loc
            else {(cell.type, cell.color) for cell in description.obj_set if cell.type in types}
        )
        for other in list_objects(self.minigrid_env):
            is_match = (other.type, other.color) in type_colour_pairs or (
                other.type,
                None,
            ) in type_colour_pairs
            if is_match and other not in description.obj_set:
                raise self._create_error(
                    f"only its location distinguishes one {other.color} {other.type} from another"
                )
        return sorted("_".join(filter(None, pair)) for pair in type_colour_pairs)

    def _build_disjunction(self, propositions: Iterable[str]) -> DecisionDiagram:
        diagrams = self.diagrams
        return reduce(diagrams.apply_or, map(diagrams.make_variable, propositions), diagrams.never)

    def _create_error(self, reason: str) -> ValueError:
        return ValueError(
            f"a reward machine cannot express {self.minigrid_env.mission!r}: {reason}"
        )


def _uses_builtin_verifier(instruction: Any, builtin_class: type) -> bool:
    """Return whether `instruction` is a `builtin_class` that overrides no verifier method."""
    return isinstance(instruction, builtin_class) and all(
        getattr(type(instruction), name, None) is getattr(builtin_class, name, None)
        for name in _VERIFIER_METHODS
    )


def _build_edges(stages: Sequence[Sequence[_Clause]], diagrams: DiagramManager) -> list[Edge]:
    start = _Progress(0, tuple(clause.at_reset for clause in stages[0]))
    states: dict[Hashable, TaskState] = {DONE: DONE}
    pending = [start]
    while pending:
        if (progress := pending.pop()) not in states:
            states[progress] = TaskState(True, _build_transitions(progress, stages, diagrams))
            pending += diagrams.list_outcomes(states[progress].transitions)
    for state in states.values():
        if state is not DONE:
            state.transitions = diagrams.map_outcomes(states.__getitem__, state.transitions)
    return TaskComposer(diagrams).build_edges(states[start])


def _build_transitions(
    progress: _Progress, stages: Sequence[Sequence[_Clause]], diagrams: DiagramManager
) -> DecisionDiagram:
    """Return a diagram from one step's propositions to the next `_Progress`, or to DONE."""
    stage, joint = progress.stage, diagrams.make_leaf(())
    for clause, phase in zip(stages[stage], progress.phases, strict=True):
        next_phases = _build_phase_transitions(clause, phase, diagrams)
        joint = diagrams.apply_operator(
            lambda phases, next_phase: (*phases, next_phase), joint, next_phases
        )

    # As in BabyAI, the step that finishes a stage counts for the next one too.
    next_stage = diagrams.make_leaf(DONE)
    if stage + 1 < len(stages):
        entry = _Progress(stage + 1, tuple(clause.when_reached for clause in stages[stage + 1]))
        next_stage = _build_transitions(entry, stages, diagrams)
    return diagrams.apply_operator(
        lambda phases, after: after if set(phases) == {_MET} else _Progress(stage, phases),
        joint,
        next_stage,
    )


def _build_phase_transitions(
    clause: _Clause, phase: str, diagrams: DiagramManager
) -> DecisionDiagram:
    def get_next_phase(before: bool, after: bool) -> str:
        if phase == _MET or (phase == _ARMED and after):
            return _MET
        return _ARMED if before and phase != _IGNORED else _WAITING

    return diagrams.apply_operator(get_next_phase, clause.before, clause.after)
