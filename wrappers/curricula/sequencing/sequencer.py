"""Automatic task sequencing (Narvekar, Sinapov and Stone, 2017)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import (
    FiniteFloat,
    PositiveInt,
    Probability,
    Range,
    StepCount,
    validate_keywords,
)
from gym_atlas.wrappers.curricula.sequencing.staged import Stage, Staged
from gym_atlas.wrappers.spaces import ProblemSpace

_MAX_STEPS = 2**62


@dataclass(frozen=True)
class Samples:
    """The data that a learner collected while training on a task.

    Attributes:
        steps: The number of environment steps taken.
        states: One row per sample. Equal rows denote the same state, even across tasks.
        observations: The input that the learner's `act` needs for the samples.
        values: The learner's value estimate for each sample, for value-based sub-goals.
        actions: The actions of some complete episodes, shape `(episodes, max_length)`, for
            hindsight sub-goals.
        lengths: The lengths of those episodes, shape `(episodes,)`.
        step_limit: The learner's episode step limit, within which a source must be solvable.
    """

    steps: int
    states: Array
    observations: Any = None
    values: Array | None = None
    actions: Array | None = None
    lengths: Array | None = None
    step_limit: int | None = None

    def __post_init__(self) -> None:
        if self.step_limit is not None:
            validation.validate_integer("step_limit", self.step_limit, 1)


class Verdict(NamedTuple):
    """The result of evaluating a learner on a task.

    Attributes:
        is_solved: Whether the learner solves the task.
        score: The learner's score, which is compared with `threshold` on the target task.
        steps: The number of environment steps that the evaluation took.
    """

    is_solved: bool
    score: float = 0.0
    steps: int = 0


@runtime_checkable
class Learner(Protocol):
    """The agent interface that `TaskSequencer` requires. A task is any hashable object."""

    def copy(self) -> Self:
        """Return an independent copy, whose training does not affect this learner."""

    def train(self, task: Any, steps: int) -> Samples:
        """Train the policy in place.

        Args:
            task: The task to train on.
            steps: The approximate number of steps. Training may stop earlier if it converges.

        Returns:
            The `Samples` collected on `task`.
        """

    def act(self, samples: Samples) -> Array:
        """Select an action for each sample. Equal policies must return equal actions.

        Args:
            samples: A result of `train`.

        Returns:
            An array with one action per sample.
        """

    def evaluate(self, task: Any) -> Verdict:
        """Evaluate the policy without training.

        Args:
            task: The task to evaluate on.

        Returns:
            A `Verdict`: whether the task is solved, the score and the step count.
        """


Sources = Callable[[Any, Samples, np.random.Generator], Iterable[Any]]
"""A function `(task, samples, rng)` that creates easier tasks from a failed attempt's samples."""


@dataclass(frozen=True)
class Sequencing:
    """The result and the cost of `TaskSequencer.run`.

    Attributes:
        stages: One stage per task, with its training steps. The target task is last.
        learner: The learner that was trained on the stages.
        is_solved: False if the search reached `max_steps`. The target's stage then has no steps.
        cost: The total environment steps: retained training, discarded training and evaluation.
        evaluation_steps: The steps of `cost` that were spent on evaluation.
        trials: The number of calls to `Learner.train`.
    """

    stages: tuple[Stage, ...]
    learner: Any
    is_solved: bool
    cost: int
    evaluation_steps: int
    trials: int

    @property
    def tasks(self) -> list[Any]:
        """The task of each stage, in order."""
        return [stage.problems[0] for stage in self.stages]

    @property
    def kept_steps(self) -> int:
        """The training steps of `learner`."""
        return sum(stage.steps or 0 for stage in self.stages)

    @property
    def discarded_steps(self) -> int:
        """The training steps of the discarded copies of the learner."""
        return self.cost - self.evaluation_steps - self.kept_steps

    def curriculum(self, space: ProblemSpace | None = None, *, seed: int | None = None) -> Staged:
        """Create a curriculum that replays the stages in a `CurriculumWrapper`.

        Args:
            space: The tasks' problem space. If None, the wrapper binds its environment's.
            seed: The seed for sampling.

        Returns:
            A `Staged` curriculum over `stages`.
        """
        return Staged(self.stages, space, seed=seed)


class TaskSequencer:
    """Searches for a sequence of source tasks that trains a learner to solve a target task.

    Args:
        sources: A function `(task, samples, rng)` that creates easier tasks.
        budget: The initial number of training steps per task.
        growth: The steps added to the budget whenever no task helps. Defaults to `budget`.
        growth_interval: The budget also grows each time the curriculum gains this many stages.
        epsilon: A solved source must change more than this fraction of the actions on a task's
            samples. An unsolved source is decomposed if it visited at least this fraction of
            their states.
        threshold: A score that the learner must exceed on the target, besides solving it.
        max_depth: The maximum recursion depth for decomposing unsolved sources.
        max_steps: The search stops before any training that would take its cost above this.
        seed: The seed of the generator that is passed to `sources`.

    Raises:
        ValueError: If `sources` is not callable, or a number is out of range.
    """

    @validate_keywords
    def __init__(
        self,
        sources: Sources,
        *,
        budget: StepCount = 500,
        growth: StepCount | None = None,
        growth_interval: PositiveInt = 10,
        epsilon: Probability = 0.1,
        threshold: FiniteFloat | None = None,
        max_depth: Annotated[int, Range(0, 100)] = 4,
        max_steps: int = 10_000_000,
        seed: int | None = None,
    ) -> None:
        if not callable(sources):
            raise ValueError(f"sources must be a function (task, samples, rng), got {sources!r}")
        self.sources = sources
        self.budget = budget
        self.growth = self.budget if growth is None else growth
        self.growth_interval = growth_interval
        self.epsilon = epsilon
        self.threshold = threshold
        self.max_depth = max_depth
        self.max_steps = validation.validate_integer(
            "max_steps", max_steps, self.budget, _MAX_STEPS
        )
        self.seed = None if seed is None else validation.validate_seed(seed)

    def run(self, learner: Learner, target: Any) -> Sequencing:
        """Search for a task sequence that ends with `target`.

        Args:
            learner: The initial learner. Only copies of it are trained.
            target: The hashable target task.

        Returns:
            The stages, the trained learner and the cost of the search.

        Raises:
            ValueError: If `learner` does not implement `Learner`, one of its methods returns an
                invalid result, or a task is not hashable.
        """
        if not isinstance(learner, Learner):
            raise ValueError(f"learner must have copy, train, act and evaluate, got {learner!r}")
        search, path = _Search(self, _validate_task(target)), _Path(learner.copy())
        try:
            while not search.is_finished(path):
                if extended_path := search.select_task(target, path):
                    path = extended_path
                else:
                    search.budget += self.growth
        except _OutOfStepsError:
            pass
        is_solved = search.is_finished(path)
        stages = [Stage([task], steps) for task, steps in path.steps.items()]
        return Sequencing(
            tuple(stages if is_solved else [*stages, Stage([target])]),
            path.learner,
            is_solved,
            search.cost,
            search.evaluation_steps,
            search.trials,
        )


class _Trial(NamedTuple):
    """A copy of a learner after it used `steps` of a `budget` of training steps on one task."""

    learner: Learner
    samples: Samples
    is_solved: bool
    budget: int
    steps: int


@dataclass
class _Path:
    """A partial curriculum. Extension creates a new path, so backtracking has nothing to undo."""

    learner: Learner
    steps: dict[Any, int] = field(default_factory=dict)  # by task, in order
    trials: dict[Any, _Trial] = field(default_factory=dict)  # that start from `learner`
    failed_attempts: set[tuple[Any, int, int]] = field(
        default_factory=set
    )  # task, budget and depth


class _OutOfStepsError(Exception):
    """The next trial would take the cost of the search above `max_steps`."""

    pass


class _Search:
    """The mutable state of one `TaskSequencer.run` call."""

    def __init__(self, settings: TaskSequencer, target: Any) -> None:
        self.settings, self.target = settings, target
        self.budget, self.rng = settings.budget, np.random.default_rng(settings.seed)
        self.cost = self.evaluation_steps = self.trials = 0
        self._next_growth_stage = settings.growth_interval

    def is_finished(self, path: _Path) -> bool:
        return self.target in path.steps

    def select_task(self, task: Any, path: _Path, ancestors: tuple[Any, ...] = ()) -> _Path | None:
        """Extend `path` until it ends with `task`, or with a source that helps. None if neither."""
        while not (trial := self._run_trial(task, path)).is_solved:
            sources = map(_validate_task, self.settings.sources(task, trial.samples, self.rng))
            excluded_tasks = {task, *ancestors, *path.steps}
            trials = {
                source: self._run_trial(source, path)
                for source in sources
                if source not in excluded_tasks
            }
            changes = {
                source: _compute_policy_change(path.learner, source_trial.learner, trial.samples)
                for source, source_trial in trials.items()
                if source_trial.is_solved
            }
            if changes and max(changes.values()) > self.settings.epsilon:
                return self._extend_path(path, max(changes, key=changes.__getitem__))

            overlaps = {
                source: _compute_state_overlap(trial.samples, source_trial.samples)
                for source, source_trial in trials.items()
                if not source_trial.is_solved
            }
            if not (extended_path := self._decompose_sources(overlaps, path, (*ancestors, task))):
                return None
            path = extended_path
        return self._extend_path(path, task)

    def _decompose_sources(
        self, overlaps: dict[Any, float], path: _Path, ancestors: tuple[Any, ...]
    ) -> _Path | None:
        """Recurse into the unsolved sources by descending overlap, until one extends `path`."""
        if len(ancestors) > self.settings.max_depth:
            return None
        for source in sorted(overlaps, key=overlaps.__getitem__, reverse=True):
            attempt = source, self.budget, len(ancestors)
            if overlaps[source] >= self.settings.epsilon and attempt not in path.failed_attempts:
                if extended_path := self.select_task(source, path, ancestors):
                    return extended_path
                path.failed_attempts.add(attempt)
        return None

    def _extend_path(self, path: _Path, task: Any) -> _Path:
        # Otherwise an endless supply of easy sources would keep the budget too small forever.
        if len(path.steps) + 1 == self._next_growth_stage:
            self.budget += self.settings.growth
            self._next_growth_stage += self.settings.growth_interval
        trial = path.trials[task]
        return _Path(trial.learner, path.steps | {task: trial.steps})

    def _run_trial(self, task: Any, path: _Path) -> _Trial:
        """Train a copy of the path's learner, or resume a trial that had a smaller budget."""
        previous_trial = path.trials.get(task)
        if previous_trial and (previous_trial.is_solved or previous_trial.budget == self.budget):
            return previous_trial
        previous_budget, steps = (
            (previous_trial.budget, previous_trial.steps) if previous_trial else (0, 0)
        )
        if self.cost + self.budget - previous_budget > self.settings.max_steps:
            raise _OutOfStepsError
        learner = previous_trial.learner if previous_trial else path.learner.copy()
        samples = learner.train(task, self.budget - previous_budget)
        if not isinstance(samples, Samples) or not len(samples.states):
            raise ValueError(f"train must return Samples with one state or more, got {samples!r}")
        verdict = learner.evaluate(task)
        if not isinstance(verdict, Verdict):
            raise ValueError(f"evaluate must return a Verdict, got {verdict!r}")

        training_steps = validation.validate_integer("Samples.steps", samples.steps, 1, _MAX_STEPS)
        evaluation_steps = validation.validate_integer(
            "Verdict.steps", verdict.steps, 0, _MAX_STEPS
        )
        self.cost += training_steps + evaluation_steps
        self.evaluation_steps += evaluation_steps
        self.trials += 1
        threshold = self.settings.threshold if task == self.target else None
        is_solved = bool(verdict.is_solved) and (threshold is None or verdict.score > threshold)
        path.trials[task] = _Trial(learner, samples, is_solved, self.budget, steps + training_steps)
        return path.trials[task]


def _compute_policy_change(before: Learner, after: Learner, samples: Samples) -> float:
    """Return the fraction of `samples` on which two learners choose different actions."""
    size = len(samples.states)
    old_actions, new_actions = np.asarray(before.act(samples)), np.asarray(after.act(samples))
    if old_actions.shape != new_actions.shape or old_actions.shape[:1] != (size,):
        raise ValueError(
            f"act must return {size} actions, one per sample, got shape {new_actions.shape}"
        )
    return float((old_actions != new_actions).reshape(size, -1).any(1).mean())


def _compute_state_overlap(samples: Samples, other_samples: Samples) -> float:
    """Return the fraction of `samples` whose state also occurs in `other_samples`."""
    states, other_states = np.asarray(samples.states), np.asarray(other_samples.states)
    common_dtype = np.result_type(states, other_states)  # in which equal rows have equal bytes
    if common_dtype.hasobject:
        raise ValueError("Samples.states must be numbers or text, not Python objects")
    visited = {state.tobytes() for state in other_states.astype(common_dtype)}
    return float(np.mean([state.tobytes() in visited for state in states.astype(common_dtype)]))


def _validate_task(task: Any) -> Any:
    try:
        hash(task)
    except TypeError:
        raise ValueError(f"a task must be hashable (a tuple, for example), got {task!r}") from None
    return task
