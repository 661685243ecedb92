"""Validates finished episodes, and fills in their optional fields."""

from dataclasses import dataclass, replace

import numpy as np

from gym_atlas.storage.states import (
    State,
    StateTable,
    dump_fields,
    parse_count,
    parse_fields,
    parse_flag,
    parse_float,
)
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.records import METADATA_DTYPE, Episodes, validate_per_episode
from gym_atlas.wrappers.spaces import AtlasSpace, ProblemSpace

_MEAN_WINDOW = 1000  # episodes
_MAX_EPISODES_WITHOUT_SIGNAL = 100  # some environments give `is_success` only when it is True

_STORED: StateTable = {
    "mean": ("mean", parse_float),
    "episodes": ("episodes", parse_count),
    "is_told": ("has_success_signal", parse_flag),
}


@dataclass(frozen=True)
class RunningMeanReturn:
    """The running mean return, which is tracked until the environment gives a success signal."""

    mean: float = 0.0
    episodes: int = 0
    # Once a success signal has been seen, its absence means failure.
    has_success_signal: bool = False

    def state(self) -> State:
        return dump_fields(self, _STORED)

    def restored(self, state: State) -> "RunningMeanReturn":
        return RunningMeanReturn(**parse_fields(self, _STORED, state))

    @property
    def lacks_success_signal(self) -> bool:
        """Whether episodes have ended, all without a success signal."""
        return self.episodes > 0 and not self.has_success_signal

    def add_returns(self, returns: Array) -> "RunningMeanReturn":
        """Return a new running mean that includes `returns`."""
        episodes = min(self.episodes, _MEAN_WINDOW) + len(returns)
        return RunningMeanReturn(
            self.mean + float((returns - self.mean).sum()) / episodes, episodes
        )

    def require_success_signal(self, setting: str) -> None:
        """Raise ValueError, naming `setting`, if many episodes have ended without a signal."""
        if self.lacks_success_signal and self.episodes >= _MAX_EPISODES_WITHOUT_SIGNAL:
            raise ValueError(
                f"{setting} needs a success signal, and {self.episodes} episodes have ended "
                'without info["is_success"]: give the wrapper a function, as in '
                "success=lambda episode_return, terminated, info: episode_return > 0"
            )


_WITH_SUCCESS_SIGNAL = RunningMeanReturn(has_success_signal=True)


def normalise_episodes(
    episodes: Episodes, space: ProblemSpace, needs: frozenset[str], running_mean: RunningMeanReturn
) -> tuple[Episodes, RunningMeanReturn]:
    """Return non-empty `episodes` with all defaults filled in, and the updated running mean.

    Raises:
        ValueError: If the episodes are malformed, or lack a per-step array in `needs`.
    """
    (problems, metadata), size = episodes.draws, episodes.draws.size
    example = space.example
    if problems.dtype != example.dtype or problems.shape != (size, *example.shape[1:]):
        raise ValueError(
            "the episodes' problems are not of this curriculum's space: expected "
            f"{example.dtype} of shape {(size, *example.shape[1:])}, "
            f"got {problems.dtype} of shape {problems.shape}"
        )
    if metadata.dtype != METADATA_DTYPE or metadata["id"].min() < 0:
        raise ValueError(
            "the episodes' draws must come from a curriculum's sample(): expected tickets of "
            f"dtype METADATA_DTYPE with ids >= 0, got {metadata!r}"
        )
    returns = validate_per_episode("returns", episodes.returns, size)
    lengths = validate_per_episode("lengths", episodes.lengths, size).astype(np.int64)
    if lengths.min() < 1:
        raise ValueError(f"lengths must be 1 or more, got {lengths.min()}")

    successes: Array = np.zeros(size)
    if episodes.successes is not None:
        successes, running_mean = (
            validate_per_episode("successes", episodes.successes, size),
            _WITH_SUCCESS_SIGNAL,
        )
    elif isinstance(space, AtlasSpace):  # only acceptance is rewarded
        successes, running_mean = (returns > 0).astype(np.float64), _WITH_SUCCESS_SIGNAL
    progress = terminated = successes
    if not running_mean.has_success_signal:
        progress, terminated = (returns > running_mean.mean).astype(np.float64), np.ones(size)
        running_mean = running_mean.add_returns(returns)
    if episodes.progress is not None:
        progress = validate_per_episode("progress", episodes.progress, size)
    if episodes.terminated is not None:
        terminated = validate_per_episode("terminated", episodes.terminated, size)

    for name in needs - {"plans"}:
        step_array = getattr(episodes, name)
        if (
            np.ndim(step_array) != 2
            or len(step_array) != size
            or step_array.shape[1] < lengths.max()
        ):
            raise ValueError(
                f"this curriculum needs {name}, with a row for each episode: expected the shape "
                f"({size}, {lengths.max()} or more), "
                f"got {None if step_array is None else np.shape(step_array)}"
            )
    return replace(
        episodes,
        returns=returns,
        lengths=lengths,
        successes=successes,
        progress=progress,
        terminated=terminated > 0,
        has_success_signal=running_mean.has_success_signal,
    ), running_mean


def get_comparable_returns(episodes: Episodes) -> Array:
    """Return the returns from which a problem's `best_return` is computed.

    They include shaping if the score reads values, which it compares with `best_return`.
    """
    if episodes.shaping_returns is None:
        return episodes.returns
    return np.asarray(episodes.returns + episodes.shaping_returns)
