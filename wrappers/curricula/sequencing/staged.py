"""A curriculum that follows a fixed sequence of stages."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_atlas.storage.states import (
    State,
    StateTable,
    dump_fields,
    parse_count,
    parse_fields,
    parse_nested,
    validate_array,
)
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import Probability, StepCount, validate_settings
from gym_atlas.wrappers.curricula.base import Curriculum, validate_space
from gym_atlas.wrappers.records import Draws, Episodes
from gym_atlas.wrappers.replay.outcomes import RunningMeanReturn, normalise_episodes
from gym_atlas.wrappers.spaces import ProblemSpace

_MAX_STEPS = 2**62

_STORED: StateTable = {
    "counts": (("stage", "_stage_steps", "_episode_count"), parse_count),
    "recent": ("_recent_successes", validate_array),
    "usual": ("_mean_return_tracker", parse_nested),
}


@dataclass(frozen=True)
class Stage:
    """A set of problems that is sampled uniformly until either of two limits is reached.

    Attributes:
        problems: A list or a mapping of problems, in the form that the space's `unpack` returns.
        steps: The limit on the total steps of the stage's finished episodes.
        success: The limit on the success rate over the curriculum's `window`.

    Raises:
        ValueError: If `problems` is empty or not iterable, or a limit is out of range.
    """

    problems: Any
    steps: StepCount | None = None
    success: Probability | None = None

    def __post_init__(self) -> None:
        values = self.problems.values() if isinstance(self.problems, Mapping) else self.problems
        problems = (
            list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
        )
        if not problems:
            raise ValueError(f"a stage needs a list of problems, got {reprlib.repr(values)}")
        object.__setattr__(self, "problems", problems)
        validate_settings(Stage, vars(self))

    @property
    def has_limit(self) -> bool:
        """Whether `steps` or `success` is set."""
        return self.steps is not None or self.success is not None


class Staged(Curriculum):
    """Plays its stages in order and stays on the last, whose limits determine `is_finished`.

    >>> stages = [Stage([0, 1], steps=1000), Stage([2, 3], success=0.9), Stage(range(100))]
    >>> env = CurriculumWrapper(gym.make("CartPole-v1"), Staged(stages))
    >>> env.reset(seed=0)[1]["problem_id"] in (0, 1)
    True

    Args:
        stages: One or more stages. Every stage but the last must have a limit.
        space: The problem space. If None, the wrapper binds its environment's.
        seed: The seed for sampling.
        window: The number of a stage's most recent episodes in its success rate.

    Attributes:
        stage: The index of the current stage.

    Raises:
        ValueError: If `stages` is invalid, or a stage's problems do not belong to `space`.
    """

    method = "staged"

    def __init__(
        self,
        stages: Iterable[Stage],
        space: ProblemSpace | None = None,
        *,
        seed: int | None = None,
        window: int = 100,
    ) -> None:
        self.stages = tuple(stages) if isinstance(stages, Iterable) else ()
        if not self.stages or not all(isinstance(stage, Stage) for stage in self.stages):
            raise ValueError(f"expected a list of one Stage or more, got {reprlib.repr(stages)}")
        for index, stage in enumerate(self.stages[:-1]):
            if not stage.has_limit:
                raise ValueError(f"stage {index} would never end: set its steps or success")
        self.window = validation.validate_integer("window", window, 1)
        self.stage = self._stage_steps = self._episode_count = 0
        self._recent_successes, self._mean_return_tracker = np.zeros(0), RunningMeanReturn()
        super().__init__(space, seed=seed)

    def bind(self, space: ProblemSpace) -> None:
        packed = [_pack_problems(stage.problems, validate_space(space)) for stage in self.stages]
        self._stage_draws = [Draws.of(problems, space.compute_ids(problems)) for problems in packed]
        self._stage_ids = [set(draws.ids.tolist()) for draws in self._stage_draws]
        super().bind(space)

    def sample(self, n: int) -> Draws:
        self.check_bound()
        draws = self._stage_draws[self.stage]
        return draws.take(
            self.rng.integers(draws.size, size=validation.validate_integer("n", n, 0))
        )

    def update(self, episodes: Episodes) -> None:
        if not episodes.draws.size:
            return
        episodes, tracker = normalise_episodes(
            episodes, self.space, self.needs, self._mean_return_tracker
        )
        if self.stages[self.stage].success is not None:
            tracker.require_success_signal("Stage(success=)")
        self._mean_return_tracker = tracker
        self._episode_count += episodes.draws.size
        # Episodes that began in an earlier stage do not count towards this stage's limits.
        is_current = [
            problem_id in self._stage_ids[self.stage] for problem_id in episodes.draws.ids.tolist()
        ]
        self._stage_steps += int(episodes.lengths[is_current].sum())
        successes = np.asarray(episodes.successes)[is_current]
        self._recent_successes = np.concatenate([self._recent_successes, successes])[-self.window :]
        if self.stage + 1 < len(self.stages) and self._has_reached_limit(self.stages[self.stage]):
            self.stage, self._stage_steps, self._recent_successes = self.stage + 1, 0, np.zeros(0)

    @property
    def is_finished(self) -> bool:
        """Whether the last stage is being played, and one of its limits is met."""
        return self.stage + 1 == len(self.stages) and self._has_reached_limit(self.stages[-1])

    def problems(self) -> Any:
        """Return the problems of the current stage, unpacked by the space."""
        return self.space.unpack(self._stage_draws[self.stage].problems)

    def stats(self) -> dict[str, float]:
        stats = {
            "episodes": self._episode_count,
            "stage": self.stage,
            "stage_steps": self._stage_steps,
            "success": self._get_success_rate(),
        }
        return stats | {"finished": int(self.is_finished)} if self.stages[-1].has_limit else stats

    def state(self) -> State:
        return (
            super().state() | {"stages": self._compute_fingerprint()} | dump_fields(self, _STORED)
        )

    def restore(self, state: State) -> None:
        if not np.array_equal(state["stages"], self._compute_fingerprint()):
            raise ValueError(
                "saved by a curriculum whose stages have other problems: expected the fingerprint "
                f"{self._compute_fingerprint()}, got {state['stages']}"
            )
        attributes = parse_fields(self, _STORED, state)
        validation.validate_integer(
            "the saved stage index", state["counts"][0], 0, len(self.stages) - 1
        )
        super().restore(state)
        vars(self).update(attributes)
        self._recent_successes = self._recent_successes[-self.window :]

    def _has_reached_limit(self, stage: Stage) -> bool:
        if stage.steps is not None and self._stage_steps >= stage.steps:
            return True
        if stage.success is None or len(self._recent_successes) < self.window:
            return False
        return self._get_success_rate() >= stage.success

    def _get_success_rate(self) -> float:
        if self._mean_return_tracker.lacks_success_signal:
            return math.nan
        return float(self._recent_successes.sum() / max(len(self._recent_successes), 1))

    def _compute_fingerprint(self) -> Array:
        self.check_bound()
        return np.concatenate([np.append(draws.size, draws.ids) for draws in self._stage_draws])


def _pack_problems(problems: list[Any], space: ProblemSpace) -> Array:
    """Invert the space's `unpack`. A space whose `unpack` is the identity has no `pack`."""
    if hasattr(space, "pack"):
        return np.asarray(space.pack(problems))
    dtype = space.example.dtype
    try:
        rows = np.array(problems, dtype if dtype.names else None)
        is_integer = dtype.kind in "iu" and rows.dtype.kind in "iu"
        packed = rows.astype(dtype, casting="unsafe" if is_integer else "same_kind")
        is_exact = not is_integer or np.array_equal(packed, rows)
    except (TypeError, ValueError, OverflowError):
        is_exact = False
    if not is_exact:
        raise ValueError(
            f"{reprlib.repr(problems)} are not problems of a {type(space).__name__}: "
            "give space= the one that they belong to"
        )
    return space.checked(packed)
