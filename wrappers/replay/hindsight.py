"""A buffer of recent episodes, for hindsight relabeling and counterfactual transitions."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.storage.states import State, validate_array
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.records import Draws, Episodes
from gym_atlas.wrappers.replay.transitions import Transitions, replay_episodes
from gym_atlas.wrappers.spaces.atlas import AtlasSpace, to_problem_batch
from gym_atlas.wrappers.spaces.base import EditNames


class _EpisodeBatch(NamedTuple):
    draws: Draws
    actions: Array
    lengths: Array
    failed: Array

    def take(self, rows: Array) -> "_EpisodeBatch":
        return _EpisodeBatch(self.draws.take(rows), *(array[rows] for array in self[1:]))


class HindsightBuffer:
    """Stores the problems and actions of the last `capacity` episodes, enough to replay them."""

    def __init__(self, space: AtlasSpace, capacity: int) -> None:
        self.space, self.capacity = space, capacity
        empty_arrays = np.zeros((0, 0), np.uint8), np.zeros(0, np.int64), np.zeros(0, np.bool_)
        self._batches = deque([_EpisodeBatch(space.no_draws(), *empty_arrays)])
        self._size = 0

    def add_episodes(self, episodes: Episodes) -> None:
        """Append finished episodes, and drop the oldest batches beyond `capacity`."""
        failed = np.asarray(episodes.successes) == 0
        actions = np.array(episodes.actions, np.uint8)
        draws = Draws(*(array.copy() for array in episodes.draws))
        self._batches.append(_EpisodeBatch(draws, actions, episodes.lengths, failed))
        self._size += draws.size
        while len(self._batches) > 1 and self._size - self._batches[0].draws.size >= self.capacity:
            self._size -= self._batches.popleft().draws.size

    def create_problems(self, n: int, edits: EditNames, rng: np.random.Generator) -> Draws:
        """Return up to `n` problems created by relabeling failed episodes."""
        batch = self._sample_failures(n, rng)
        return self._relabel_episodes(batch, edits, rng)[0]

    def relabeled(self, episodes: int, seed: int | None = None) -> Transitions:
        """Return the transitions of up to `episodes` failures, relabeled with completed tasks."""
        rng = np.random.default_rng(seed)
        batch = self._sample_failures(validation.validate_integer("episodes", episodes, 1), rng)
        draws, rows = self._relabel_episodes(batch, ("preceding", "achieved"), rng)
        return self._replay_episodes(batch.take(rows)._replace(draws=draws), counterfactual=False)

    def counterfactual(self, episodes: int, seed: int | None = None) -> Transitions:
        """Return the transitions of up to `episodes` episodes, in other reward machine states."""
        batch = self._merge_batches()
        rows = np.random.default_rng(seed).permutation(batch.draws.size)
        selected = batch.take(rows[: validation.validate_integer("episodes", episodes, 1)])
        return self._replay_episodes(selected, counterfactual=True)

    def state(self) -> State:
        """Return the stored episodes as arrays."""
        batch = self._merge_batches()
        return {
            "draws": batch.draws._asdict(),
            "actions": batch.actions,
            "lengths": batch.lengths,
            "failed": batch.failed,
        }

    def restored(self, state: State) -> "HindsightBuffer":
        """Return a new buffer with the saved `state`. Raise ValueError if it is invalid."""
        draws, example = self.space.restored(state["draws"]), self._batches[0]
        lengths = validate_array(example.lengths, state["lengths"], "lengths")
        failed = validate_array(example.failed, state["failed"], "failed")
        actions = state["actions"].astype(np.uint8, casting="no")
        is_aligned = actions.ndim == 2 and len(actions) == len(lengths) == len(failed) == draws.size
        if not is_aligned or (actions >= NUM_ACTIONS).any() or (lengths > actions.shape[1]).any():
            raise ValueError(
                f"the saved actions must be below {NUM_ACTIONS} and cover the lengths of "
                f"{draws.size} episodes, got an array of shape {actions.shape}"
            )
        restored = HindsightBuffer(self.space, self.capacity)
        restored._batches.append(_EpisodeBatch(draws, actions, lengths, failed))
        restored._size = draws.size
        return restored

    def _sample_failures(self, n: int, rng: np.random.Generator) -> _EpisodeBatch:
        batch = self._merge_batches()
        return batch.take(rng.permutation(np.flatnonzero(batch.failed))[:n])

    def _relabel_episodes(
        self, batch: _EpisodeBatch, edits: EditNames, rng: np.random.Generator
    ) -> tuple[Draws, Array]:
        draws, actions, lengths, _ = batch
        problems, edit_numbers = self.space.relabel_rollouts(
            draws.problems, actions, lengths, edits, rng
        )
        rows = np.flatnonzero(edit_numbers)
        return self.space.create_child_draws(draws, problems, edit_numbers[:, None]).take(
            rows
        ), rows

    def _replay_episodes(self, batch: _EpisodeBatch, counterfactual: bool) -> Transitions:
        space, (draws, actions, lengths, _) = self.space, batch
        as_features = space.config.observation == "features"
        episodes = to_problem_batch(draws.problems), actions, lengths
        return replay_episodes(*episodes, space.limits, space.rules, counterfactual, as_features)

    def _merge_batches(self) -> _EpisodeBatch:
        """Merge the batches into one. This is deferred so that `add_episodes` only appends."""
        draws, actions, lengths, failed = zip(*self._batches, strict=True)
        size = sum(map(len, lengths))  # `_size` is stale if `add_episodes` was interrupted
        padded_actions = np.zeros((size, max(array.shape[1] for array in actions)), np.uint8)
        row = 0
        for array in actions:
            padded_actions[row : row + len(array), : array.shape[1]] = array
            row += len(array)
        recent = slice(max(size - self.capacity, 0), None)
        per_episode = (
            padded_actions[recent],
            np.concatenate(lengths)[recent],
            np.concatenate(failed)[recent],
        )
        batch = _EpisodeBatch(Draws.join(*draws).cut(recent.start), *per_episode)
        self._batches, self._size = deque([batch]), batch.draws.size
        return batch
