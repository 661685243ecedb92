"""The level replay buffer, which samples by score rank and staleness in logarithmic time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gym_atlas.storage.states import State, validate_array
from gym_atlas.utils.jit import Array, Record, device, kernel
from gym_atlas.wrappers.records import METADATA_DTYPE, Draws
from gym_atlas.wrappers.replay.trie import (
    ABSENT,
    Trie,
    find_slot,
    insert_slot,
    remove_slot,
    select_slot,
)
from gym_atlas.wrappers.spaces import ProblemSpace

_SLOT_BITS, _TIE_BITS = 24, 7
MAX_CAPACITY = 2**_SLOT_BITS

HISTORY_DTYPE = np.dtype(
    [
        ("score", np.float64),
        ("plays", np.int64),
        ("successes", np.float64),
        ("progress", np.float64),  # summed, like the successes
        ("best_return", np.float64),
        ("played_at", np.int64),  # the total episode count when its last episode ended
    ]
)
_TOTALS_DTYPE = np.dtype([("size", np.int64), ("clock", np.int64), ("played_at", np.int64)])


class _BufferIndex(NamedTuple):
    totals: Array
    history: Array
    by_id: Trie
    by_score: Trie
    played_at_sums: Array  # a Fenwick tree
    rank_sums: Array  # the cumulative sum of the rank weights


class LevelBuffer:
    """Stores the highest-scoring problems. When full, a better problem evicts the worst.

    Args:
        example: An empty array with the dtype and row shape of the space's problems.
        capacity: The maximum number of problems.
        temperature: The problem of rank `r` has the weight `r ** (-1 / temperature)`.
        staleness: The fraction of samples that are weighted by the number of episodes since a
            problem was last played, instead of by rank.

    Attributes:
        suspended: The entries that `filter_entries` has excluded, and their history records.
    """

    def __init__(self, example: Array, capacity: int, temperature: float, staleness: float) -> None:
        self.capacity, self.staleness = capacity, staleness
        problems = np.zeros((capacity, *example.shape[1:]), example.dtype)
        self._slots = Draws(problems, np.zeros(capacity, METADATA_DTYPE))
        self.suspended = self._slots.take(np.arange(0)), np.zeros(0, HISTORY_DTYPE)
        self._index = _BufferIndex(
            np.zeros(1, _TOTALS_DTYPE),
            np.zeros(capacity, HISTORY_DTYPE),
            Trie.create_empty(capacity),
            Trie.create_empty(capacity),
            np.zeros(capacity + 1, np.int64),
            np.cumsum(np.arange(1.0, capacity + 1) ** (-1 / temperature)),
        )

    def __len__(self) -> int:
        return int(self._index.totals.item()[0])

    @property
    def episodes(self) -> int:
        """The number of episodes that have been recorded."""
        return int(self._index.totals.item()[1])

    @property
    def entries(self) -> Draws:
        """A view of the problems and their metadata. Do not write to it."""
        return self._slots.cut(0, len(self))

    @property
    def history(self) -> Array:
        """A view of the `HISTORY_DTYPE` record of each of `entries`. Do not write to it."""
        return self._index.history[: len(self)]

    def probabilities(self) -> Array:
        """Return the sampling probability of each of `entries`, as float64 `(len(self),)`."""
        size, index = len(self), self._index
        rank_weights = np.empty(size)
        rank_weights[np.argsort(-index.by_score.keys[:size])] = np.diff(
            index.rank_sums[:size], prepend=0
        )
        ages = index.totals["clock"] - self.history["played_at"]
        ages = ages if ages.any() else np.ones(size)
        probabilities = (
            1 - self.staleness
        ) * rank_weights / rank_weights.sum() + self.staleness * ages / ages.sum()
        return np.asarray(probabilities)

    def sample_entries(self, n: int, rng: np.random.Generator) -> Draws:
        """Sample `n` entries with replacement. Raise ValueError if the buffer is empty."""
        if not len(self):
            raise ValueError("the buffer is empty")
        slots = np.empty(n, np.int64)
        _sample_slots(self._index, self.staleness, rng.random(n), slots)
        return self._slots.take(slots)

    def get_history(self, ids: Array) -> Array:
        """Return the history record of each id. It is all zeros for an id not in the buffer."""
        records = np.zeros(len(ids), HISTORY_DTYPE)
        _gather_history(self._index, ids, records)
        return records

    def preview_history(
        self, ids: Array, returns: Array, successes: Array, progress: Array
    ) -> Array:
        """Return each problem's history record with its episode added. Nothing is stored."""
        records = self.get_history(ids)
        _add_episodes(records, returns, successes, progress)
        return records

    def record_episodes(
        self,
        draws: Draws,
        scores: Array,
        returns: Array,
        successes: Array,
        progress: Array,
        may_enter: Array,
    ) -> None:
        """Update the stored problems' scores, and insert new problems where `may_enter` allows."""
        stored, played = _view_as_bytes(self._slots), _view_as_bytes(draws)
        _record_episodes(
            self._index, stored, played, scores, returns, successes, progress, may_enter
        )

    def clear_outcomes(self) -> None:
        """Clear the successes and progress that were recorded without a success signal."""
        self._index.history[["successes", "progress"]] = 0, 0

    def filter_entries(
        self, source: "LevelBuffer", replan: Callable[[Draws], tuple[Draws, Array]]
    ) -> None:
        """Fill an empty buffer from `source`, and suspend the entries that `replan` masks out.

        Suspended entries are candidates again, so a step limit that is withdrawn loses none.
        """
        suspended, suspended_history = source.suspended
        rows = np.flatnonzero(source.get_history(suspended.ids)["plays"] == 0)  # not readmitted
        draws, is_active = replan(Draws.join(source.entries, suspended.take(rows)))
        history = np.concatenate([source.history, suspended_history[rows]])
        ranking = np.argsort(-history["score"], kind="stable")
        active, inactive = (
            np.sort(ranking[mask[ranking]][: self.capacity]) for mask in (is_active, ~is_active)
        )
        self.restore(draws.take(active), history[active], source.episodes)
        self.suspended = draws.take(inactive), history[inactive]

    def get_suspended_state(self) -> State:
        """Return the state of `suspended`, which is empty if there are no such entries."""
        draws, history = self.suspended
        return draws._asdict() | {"history": history} if draws.size else {}

    def restore_suspended(self, state: State | None, space: ProblemSpace) -> None:
        """Restore the result of `get_suspended_state`."""
        if state:
            draws, history = (
                space.restored(state),
                validate_array(self.history, state["history"], "history"),
            )
            if draws.size != len(history):
                raise ValueError(f"expected {draws.size} suspended records, got {len(history)}")
            self.suspended = draws, history

    def restore(self, entries: Draws, history: Array, episode_count: int) -> None:
        """Fill an empty buffer with saved entries. Raise ValueError if they are invalid."""
        played_at = history["played_at"]
        if not entries.size == len(history) <= self.capacity:
            raise ValueError(f"{entries.size} problems do not fit capacity={self.capacity}")
        if len(np.unique(entries.ids)) < entries.size or (entries.ids < 0).any():
            raise ValueError(f"entries.ids must be distinct and non-negative, got {entries.ids}")
        if (
            not np.isfinite(history["score"]).all()
            or ((played_at < 0) | (played_at > episode_count)).any()
        ):
            raise ValueError(
                f"history must have finite scores and played_at from 0 to {episode_count}"
            )
        for destination, source in zip(
            (*self._slots, self._index.history), (*entries, history), strict=True
        ):
            destination[: entries.size] = source
        self._index.totals["clock"] = episode_count
        _rebuild_index(self._index, self._slots.tickets[: entries.size])


def _view_as_bytes(draws: Draws) -> Draws:
    """View the problems as bytes, so that one kernel can copy those of any space."""
    problems = np.ascontiguousarray(draws.problems).reshape(draws.size, -1)
    return Draws(problems.view(np.uint8), draws.tickets)


@kernel
def _sample_slots(
    index: _BufferIndex, staleness: float, uniform_samples: Array, slots: Array
) -> None:
    size = index.totals[0].size
    for draw_index, uniform_sample in enumerate(uniform_samples):
        if uniform_sample < staleness:
            slots[draw_index] = _select_slot_by_age(index, uniform_sample / staleness)
        else:
            weight = (uniform_sample - staleness) / (1 - staleness) * index.rank_sums[size - 1]
            rank = min(np.searchsorted(index.rank_sums[:size], weight), size - 1)
            slots[draw_index] = select_slot(index.by_score, size - 1 - rank)


@device
def _select_slot_by_age(index: _BufferIndex, uniform_sample: float) -> int:
    """Return the slot at which the cumulative age exceeds `uniform_sample` times the total."""
    totals = index.totals[0]
    total_age = totals.size * totals.clock - totals.played_at
    if total_age == 0:
        return int(min(int(uniform_sample * totals.size), totals.size - 1))
    remaining_age, slot, span = min(int(uniform_sample * total_age), total_age - 1), 0, MAX_CAPACITY
    while span:
        if slot + span < totals.size:
            age = span * totals.clock - index.played_at_sums[slot + span]
            if age <= remaining_age:
                remaining_age, slot = remaining_age - age, slot + span
        span //= 2
    return slot


@kernel
def _gather_history(index: _BufferIndex, ids: Array, records: Array) -> None:
    for row in range(len(ids)):
        slot = _find_slot_by_id(index, ids[row])
        if slot != ABSENT:
            records[row] = index.history[slot]


@kernel
def _add_episodes(records: Array, returns: Array, successes: Array, progress: Array) -> None:
    for row in range(len(records)):
        _add_episode(records[row], returns[row], successes[row], progress[row])


@kernel
def _record_episodes(
    index: _BufferIndex,
    stored: Draws,
    played: Draws,
    scores: Array,
    returns: Array,
    successes: Array,
    progress: Array,
    may_enter: Array,
) -> None:
    totals = index.totals[0]
    for episode, score in enumerate(scores):
        totals.clock += 1
        metadata, size = played.tickets[episode], totals.size
        slot = _find_slot_by_id(index, metadata.id)
        if slot == ABSENT:
            # A replayed problem that is absent was evicted during its episode.
            is_excluded = metadata.is_replay or not may_enter[episode]
            slot = ABSENT if is_excluded else _allocate_slot(index, metadata.id, score)
            if slot == ABSENT:
                continue
            stored.tickets[slot] = metadata
            stored.tickets[slot].is_replay = stored.tickets[slot].train = True
            for byte in range(stored.problems.shape[1]):
                stored.problems[slot, byte] = played.problems[episode, byte]

        history = index.history[slot]
        _add_episode(history, returns[episode], successes[episode], progress[episode])
        _add_played_at(index, slot, totals.clock - history.played_at)
        history.score, history.played_at = score, totals.clock
        free_node = remove_slot(index.by_score, slot) if slot < size else slot
        insert_slot(
            index.by_score, slot, _compute_rank_key(history, slot), free_node, totals.size - 1
        )


@kernel
def _rebuild_index(index: _BufferIndex, metadata: Array) -> None:
    for slot in range(len(metadata)):
        insert_slot(index.by_id, slot, metadata[slot].id, slot, slot)
        insert_slot(index.by_score, slot, _compute_rank_key(index.history[slot], slot), slot, slot)
        _add_played_at(index, slot, index.history[slot].played_at)
    index.totals[0].size = len(metadata)


@device
def _allocate_slot(index: _BufferIndex, problem_id: int, score: float) -> int:
    """Allocate a slot and index the id. Return ABSENT if `score` is too low to evict."""
    totals = index.totals[0]
    if totals.size < len(index.history):
        slot = free_node = totals.size
        totals.size += 1
    else:
        slot = select_slot(index.by_score, 0)
        if score <= index.history[slot].score:
            return ABSENT
        free_node = remove_slot(index.by_id, slot)
    insert_slot(index.by_id, slot, problem_id, free_node, totals.size - 1)
    history = index.history[slot]
    history.plays = history.successes = history.progress = 0
    return int(slot)


@device
def _find_slot_by_id(index: _BufferIndex, problem_id: int) -> int:
    return find_slot(index.by_id, problem_id) if index.totals[0].size else ABSENT


@device
def _add_episode(history: Record, episode_return: float, success: float, progress: float) -> None:
    is_first = history.plays == 0
    history.best_return = episode_return if is_first else max(history.best_return, episode_return)
    history.plays += 1
    history.successes += success
    history.progress += progress


@device
def _add_played_at(index: _BufferIndex, slot: int, amount: int) -> None:
    index.totals[0].played_at += amount
    position = slot + 1
    while position < len(index.played_at_sums):
        index.played_at_sums[position] += amount
        position += position & -position


@device
def _compute_rank_key(history: Record, slot: int) -> int:
    """Return a unique integer key that sorts by score, with pseudo-random tie-breaking."""
    bits = np.int64(np.float32(history.score + 0.0).view(np.int32))
    ordered = bits + 2**31 if bits >= 0 else ~bits
    tie_breaker = (history.played_at * 0x9E3779B1 >> 25) & (2**_TIE_BITS - 1)
    return int((ordered << _TIE_BITS | tie_breaker) << _SLOT_BITS | slot)
