"""Records the episodes of a run over contexts, for `gym-atlas report`."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gym_atlas.contexts import ContextBox
from gym_atlas.storage.files import PathLike
from gym_atlas.storage.states import State, open_state, save_state, validate_array
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula import ContextCurriculum, Curriculum
from gym_atlas.wrappers.curricula.base import roll_back_on_error
from gym_atlas.wrappers.records import Draws, Episodes, concatenate_records, validate_per_episode
from gym_atlas.wrappers.spaces import ProblemSpace
from gym_atlas.wrappers.spaces.environment import EnvSettings

RECORD_FILE = "contexts.npz"

_KIND, _VERSION = "context record", 1
_TARGET_SAMPLE_COUNT = 500


@dataclass(frozen=True)
class ContextRecord:
    """The contents of a run's `contexts.npz`.

    Attributes:
        label: The method's name. Runs with the same label are plotted as seeds of one method.
        box: The bounds and the names of the context axes.
        target: Samples of the target distribution inside the box, shape `(n, dimension)`.
        training, evaluation: Structured arrays with one record per episode, in order. The fields
            are `steps` (the training steps when it ended), `context`, `episode_return` and
            `success` (NaN if unreported).
    """

    label: str
    box: ContextBox
    target: Array
    training: Array
    evaluation: Array

    @property
    def last_evaluation(self) -> Array:
        """The records of `evaluation` with the highest `steps`."""
        steps = self.evaluation["steps"]
        return np.asarray(self.evaluation[steps == steps.max(initial=0)])

    def save(self, folder: PathLike) -> None:
        """Write the record to `contexts.npz`, atomically.

        Args:
            folder: The output directory.
        """
        box = {"low": self.box.low, "high": self.box.high, "names": self.box.names}
        state = {"label": self.label, "box": box, "target": self.target}
        state |= {"training": self.training, "evaluation": self.evaluation}
        save_state(Path(folder) / RECORD_FILE, _KIND, _VERSION, state)

    @classmethod
    def load(cls, folder: PathLike) -> "ContextRecord":
        """Read a record that `save` wrote.

        Args:
            folder: The directory that contains `contexts.npz`.

        Returns:
            The record.

        Raises:
            ValueError: If the file is invalid.
        """
        with open_state(Path(folder) / RECORD_FILE, _KIND, _VERSION) as state:
            low, high, names = (state["box"][name].tolist() for name in ("low", "high", "names"))
            box = ContextBox(low, high, names=names)
            target = box.validate_contexts(state["target"], len(state["target"]))
            episodes = (_restore_records(box, state, name) for name in ("training", "evaluation"))
            return cls(str(state["label"]), box, target, *episodes)


class Recorder(ContextCurriculum):
    """Wraps a curriculum over contexts, and records its episodes for `gym-atlas report`.

    >>> recorder = Recorder(PLR(), label="PLR")
    >>> envs = CurriculumWrapper(gym.make_vec("Atlas-PointMass-v0", num_envs=8), recorder)

    Args:
        curriculum: The curriculum to delegate to.
        label: The run's name in a report. Defaults to the curriculum's class name.
        discount: The discount factor of the recorded returns. It is independent of the
            curriculum's, so that methods are comparable.
        capacity: The maximum number of training records. Whenever it is exceeded, every second
            record is dropped and the recording interval doubles.

    Attributes:
        steps: The total steps of the finished training episodes.

    Raises:
        ValueError: If `curriculum` is not a `Curriculum`, or is already shared.
    """

    method = "recorder"

    def __init__(
        self,
        curriculum: Curriculum,
        *,
        label: str | None = None,
        discount: float = 1.0,
        capacity: int = 200_000,
    ) -> None:
        if not isinstance(curriculum, Curriculum) or curriculum.is_shared:
            raise ValueError(f"expected a Curriculum that is not shared yet, got {curriculum!r}")
        self.curriculum = curriculum
        self.label = type(curriculum).__name__ if label is None else validation.validate_text(label)
        self.capacity = validation.validate_integer("capacity", capacity, 1)
        self.steps = self._episode_count = 0
        self._stride = 1
        super().__init__(curriculum.space if curriculum.is_bound else None, discount=discount)

    def bind(self, space: ProblemSpace) -> None:
        super().bind(space)
        if not self.curriculum.is_bound:
            self.curriculum.bind(space)
        self.needs |= self.curriculum.needs
        self._empty_records = _create_empty_records(self.space)
        self._training, self._evaluation = bytearray(), self._empty_records

    def attach_environment(self, environment: EnvSettings) -> None:
        # Both share one space, whose settings the first call replaces.
        standalone = self._standalone_settings or self._get_settings()
        self.curriculum.attach_environment(environment)
        super().attach_environment(environment)
        self._standalone_settings = standalone

    def set_step_limit(self, step_limit: int) -> None:
        self.curriculum.set_step_limit(step_limit)
        super().set_step_limit(step_limit)

    def __copy__(self) -> "Recorder":
        """Copy the curriculum too, so that `restore` on the copy leaves this one unchanged."""
        recorder = object.__new__(type(self))
        vars(recorder).update(vars(self), curriculum=copy.copy(self.curriculum))
        return recorder

    def sample(self, n: int) -> Draws:
        return self.curriculum.sample(n)

    def propose(self, n: int) -> Draws:
        return self.curriculum.propose(n)

    def update(self, episodes: Episodes) -> None:
        returns, size = self.returns(episodes), episodes.draws.size
        is_trained = episodes.draws.tickets["train"]  # the others were played only for a score
        steps = (
            self.steps
            + (validate_per_episode("lengths", episodes.lengths, size) * is_trained).cumsum()
        )
        rows = self._create_records(steps, episodes.draws.problems, returns, episodes.successes)[
            is_trained
        ]
        self.curriculum.update(episodes)
        self._training += rows[-self._episode_count % self._stride :: self._stride].tobytes()
        self.steps, self._episode_count = (
            int(steps.max(initial=self.steps)),
            self._episode_count + len(rows),
        )
        while len(self._training) > self.capacity * rows.itemsize:
            self._training, self._stride = (
                bytearray(self._get_training_records()[::2].tobytes()),
                2 * self._stride,
            )

    def add_evaluation(self, contexts: Any, returns: Any, successes: Any = None) -> None:
        """Record evaluation episodes at the current number of training `steps`.

        Args:
            contexts: The context of each episode, shape `(n, dimension)`.
            returns: The return of each episode, shape `(n,)`.
            successes: Whether each episode succeeded, shape `(n,)`, or None if unknown.

        Raises:
            ValueError: If an array has the wrong shape or invalid values.
        """
        size = len(np.atleast_1d(returns))
        contexts, returns = (
            self.space.validate_contexts(contexts, size),
            validate_per_episode("returns", returns, size),
        )
        rows = self._create_records(self.steps, contexts, returns, successes)
        self._evaluation = concatenate_records([self._evaluation, rows])

    def record(self) -> ContextRecord:
        """Return a `ContextRecord` of the run so far, whose `save` writes the report file."""
        space = self.space
        target = space.sample_inside(space.target, _TARGET_SAMPLE_COUNT, np.random.default_rng(0))
        training = self._get_training_records()
        is_unreported = np.isnan(training["success"])
        if not is_unreported.all():  # some environments give `is_success` only when it is True
            training["success"][is_unreported] = 0
        return ContextRecord(self.label, space, target, training, self._evaluation.copy())

    def stats(self) -> dict[str, float]:
        return self.curriculum.stats()

    def seed(self, seed: int) -> None:
        super().seed(seed)
        self.curriculum.seed(seed)

    def replan_problems(self) -> None:
        self.curriculum.replan_problems()

    def state(self) -> State:
        self.check_bound()
        return super().state() | {
            "curriculum": self.curriculum.state(),
            "training": self._get_training_records(),
            "evaluation": self._evaluation,
            "counts": [self.steps, self._episode_count, self._stride],
        }

    def restore(self, state: State) -> None:
        training, evaluation = (
            _restore_records(self.space, state, n) for n in ("training", "evaluation")
        )
        steps, episodes, stride = (
            validation.validate_integer("a saved count", n, 0, 2**62) for n in state["counts"]
        )
        validation.validate_integer("the saved stride", stride, 1, 2**62)
        with roll_back_on_error(self, self.curriculum):
            super().restore(state)
            self.curriculum.restore(state["curriculum"])
            self._training, self._evaluation = bytearray(training.tobytes()), evaluation
            self.steps, self._episode_count, self._stride = steps, episodes, stride

    def _get_training_records(self) -> Array:
        return np.frombuffer(self._training.copy(), self._empty_records.dtype)

    def _create_records(self, steps: Any, contexts: Array, returns: Array, successes: Any) -> Array:
        rows = np.empty(len(returns), self._empty_records.dtype)
        rows["steps"], rows["context"], rows["episode_return"] = steps, contexts, returns
        is_reported = successes is not None
        rows["success"] = (
            validate_per_episode("successes", successes, len(rows)) if is_reported else np.nan
        )
        return rows


def _create_empty_records(box: ContextBox) -> Array:
    outcome_fields = [("episode_return", np.float64), ("success", np.float64)]
    return np.zeros(
        0, [("steps", np.int64), ("context", np.float64, box.low.shape), *outcome_fields]
    )


def _restore_records(box: ContextBox, state: State, name: str) -> Array:
    rows = validate_array(_create_empty_records(box), state[name], f"{name} episodes")
    box.validate_contexts(rows["context"], len(rows))
    validate_per_episode("returns", rows["episode_return"], len(rows))
    return rows
