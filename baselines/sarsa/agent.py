"""KeyLock's three Sarsa(λ) agents, as learners for a `TaskSequencer`. They need no torch."""

import copy
from typing import NamedTuple, Self

import numpy as np

from gym_atlas.baselines.sarsa.tile_coding import hash_separate_tiles, hash_shared_tiles
from gym_atlas.key_lock.layout import Layout, validate_layout
from gym_atlas.key_lock.rules import HOLDS_KEY, NUM_SENSORS, RUNNING, STEP_LIMIT, SUCCESS
from gym_atlas.key_lock.tables import TABLE_CACHE_SIZE, TransitionTable, build_transition_table
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array, Record, device, kernel
from gym_atlas.utils.rng import create_streams, sample_below, sample_uniform
from gym_atlas.wrappers.curricula.sequencing.sequencer import Samples, Verdict

AGENTS = ("basic", "action-dependent", "rope")

_MIN_TRACE = 0.01
_EPISODE_DTYPE = np.dtype([(name, np.int64) for name in ("state", "action", "steps", "traced")])


class _Settings(NamedTuple):
    learning_rate: float
    exploration: float
    trace_decay: float
    discount: float


class _Parameters(NamedTuple):
    weights: Array
    traces: Array
    traced: Array  # the first `episode.traced` entries index the nonzero traces


class Sarsa:
    """Linear Sarsa(λ) with replacing traces. Its weights carry over from layout to layout.

    >>> learner, corridor = Sarsa("basic", seed=0), Layout.parse("A . K . L")
    >>> samples = learner.train(corridor, 2000)
    >>> learner.evaluate(corridor)
    Verdict(is_solved=True, score=1470.0, steps=5)

    Args:
        agent: "basic", "action-dependent" or "rope".
        seed: The seed for exploration and tie-breaking.
        learning_rate: The step size, which is divided among an action's active tiles.
        exploration: ε, the fraction of actions that are random.
        trace_decay: λ, the decay rate of the eligibility traces.
        discount: The discount factor.

    Raises:
        ValueError: If `agent` is unknown, or a rate is outside `[0, 1]`.
    """

    def __init__(
        self,
        agent: str = "basic",
        *,
        seed: int = 0,
        learning_rate: float = 0.1,
        exploration: float = 0.1,
        trace_decay: float = 0.9,
        discount: float = 0.99,
    ) -> None:
        self.agent = validation.validate_choice("agent", agent, AGENTS)
        arguments = zip(
            _Settings._fields, (learning_rate, exploration, trace_decay, discount), strict=True
        )
        self._settings = _Settings(
            *(validation.validate_number(name, value, 0, 1) for name, value in arguments)
        )
        self._features = _FeatureIndex(agent)
        self._parameters = _Parameters(np.zeros(0), np.zeros(0), np.zeros(0, np.int64))
        self._streams, self._episode = (
            create_streams([validation.validate_seed(seed)]),
            np.zeros(1, _EPISODE_DTYPE),
        )
        self._layout: Layout | None = None

    def copy(self) -> Self:
        """Return a copy with independent weights. The feature index is shared."""
        return copy.deepcopy(self, {id(self._features): self._features})

    def train(self, task: Layout, steps: int) -> Samples:
        """Train the policy in place.

        Args:
            task: The layout. If it equals the previous call's, the unfinished episode is resumed.
            steps: The number of environment steps.

        Returns:
            One sample per visited state, with its value.

        Raises:
            ValueError: If `steps` is not a positive integer.
        """
        steps = validation.validate_integer("steps", steps, 1, 2**62)
        table, tiles = self._features.encode_layout(task)
        if task != self._layout:
            self._layout, self._episode["steps"] = task, 0
        parameters, is_visited = self._grow_parameters(), np.zeros(len(tiles), np.bool_)
        _run_training_steps(
            table,
            tiles,
            parameters,
            self._settings,
            self._episode,
            steps,
            is_visited,
            self._streams,
        )

        states, sensors = table.states[is_visited], table.sensors[is_visited]
        state_keys = np.stack([states["row"], states["column"], sensors[:, HOLDS_KEY] > 0], axis=1)
        return Samples(steps, state_keys, sensors, self._compute_values(tiles[is_visited]).max(1))

    def act(self, samples: Samples) -> Array:
        """Select the greedy action for each sample.

        Args:
            samples: A result of `train`, of which only `observations` is used.

        Returns:
            An integer array of shape `(n,)`.
        """
        return np.asarray(self.compute_action_values(samples.observations).argmax(1))

    def compute_action_values(self, observations: Array) -> Array:
        """Compute the value of each action.

        Args:
            observations: An array of shape `(n, NUM_SENSORS)`.

        Returns:
            A float64 array of shape `(n, actions)`.

        Raises:
            ValueError: If `observations` has another shape.
        """
        sensors = np.asarray(observations, np.float32)
        if sensors.shape[1:] != (NUM_SENSORS,):
            raise ValueError(f"expected the shape (n, {NUM_SENSORS}), got {sensors.shape}")
        return self._compute_values(self._features.encode_sensors(sensors))

    def evaluate(self, task: Layout) -> Verdict:
        """Run one greedy episode, without training.

        Args:
            task: The layout.

        Returns:
            A `Verdict` whose score is the episode's return.
        """
        table, tiles = self._features.encode_layout(task)
        return Verdict(*_run_greedy_episode(table, tiles, self._grow_parameters().weights))

    def _compute_values(self, tiles: Array) -> Array:
        return np.asarray(self._grow_parameters().weights[tiles].sum(2))

    def _grow_parameters(self) -> _Parameters:
        """Pad the arrays for tiles that this learner or a copy has indexed since the last call."""
        if missing_count := len(self._features.weight_indices) - len(self._parameters.weights):
            self._parameters = _Parameters(
                *(np.pad(array, (0, missing_count)) for array in self._parameters)
            )
        return self._parameters


class _FeatureIndex:
    """Assigns weight indices to tiles on first use. Indices never change, so copies share it."""

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self.weight_indices: dict[int, int] = {}
        self._layouts: dict[Layout, tuple[TransitionTable, Array]] = {}

    def encode_layout(self, layout: Layout) -> tuple[TransitionTable, Array]:
        if validate_layout(layout) not in self._layouts:
            if len(self._layouts) == TABLE_CACHE_SIZE:  # a search creates unboundedly many layouts
                del self._layouts[next(iter(self._layouts))]
            table = build_transition_table(layout, self.agent == "rope")
            self._layouts[layout] = table, self.encode_sensors(table.sensors)
        return self._layouts[layout]

    def encode_sensors(self, sensors: Array) -> Array:
        """Return `(states, actions, tiles)` indices of weights."""
        if self.agent == "action-dependent":
            tiles = hash_shared_tiles(sensors)
        else:
            tiles = hash_separate_tiles(sensors, self.agent == "rope")
        hashes, inverse = np.unique(tiles.ravel(), return_inverse=True)
        indices = [
            self.weight_indices.setdefault(tile_hash, len(self.weight_indices))
            for tile_hash in hashes.tolist()
        ]
        return np.array(indices, np.uint32)[inverse].reshape(tiles.shape)


@kernel
def _run_training_steps(
    table: TransitionTable,
    tiles: Array,
    parameters: _Parameters,
    settings: _Settings,
    episodes: Array,
    steps: int,
    is_visited: Array,
    streams: Array,
) -> None:
    episode, rng, weights = episodes[0], streams[0], parameters.weights
    step_size, decay = (
        settings.learning_rate / tiles.shape[2],
        settings.discount * settings.trace_decay,
    )
    for _ in range(steps):
        if episode.steps == 0:
            _update_weights(parameters, episode, 0.0, 0.0)  # a decay of 0 clears every trace
            episode.state, episode.action = (
                0,
                _select_action(weights, tiles[0], settings.exploration, rng),
            )
        state, action = episode.state, episode.action
        is_visited[state] = True
        for tile in tiles[state, action]:
            if not parameters.traces[tile]:
                parameters.traced[episode.traced] = tile
                episode.traced += 1
            parameters.traces[tile] = 1

        error = table.rewards[state, action] - _compute_value(weights, tiles[state, action])
        is_running = table.outcomes[state, action] == RUNNING
        if is_running:
            episode.state = table.next_states[state, action]
            episode.action = _select_action(
                weights, tiles[episode.state], settings.exploration, rng
            )
            error += settings.discount * _compute_value(
                weights, tiles[episode.state, episode.action]
            )
        _update_weights(parameters, episode, step_size * error, decay)
        episode.steps = (episode.steps + 1) % STEP_LIMIT if is_running else 0


@kernel
def _run_greedy_episode(
    table: TransitionTable, tiles: Array, weights: Array
) -> tuple[bool, float, int]:
    state, episode_return = 0, 0.0
    for step in range(STEP_LIMIT):
        action = 0
        for candidate in range(1, tiles.shape[1]):
            if _compute_value(weights, tiles[state, candidate]) > _compute_value(
                weights, tiles[state, action]
            ):
                action = candidate
        episode_return += table.rewards[state, action]
        if table.outcomes[state, action] != RUNNING:
            return table.outcomes[state, action] == SUCCESS, episode_return, step + 1
        state = table.next_states[state, action]
    return False, episode_return, STEP_LIMIT


@device
def _update_weights(parameters: _Parameters, episode: Record, change: float, decay: float) -> None:
    """Update the weights in proportion to their traces, and decay the traces."""
    active_count = 0
    for tile in parameters.traced[: episode.traced]:
        trace = parameters.traces[tile]
        parameters.weights[tile] += change * trace
        is_active = trace * decay >= _MIN_TRACE
        parameters.traces[tile] = trace * decay * is_active
        parameters.traced[active_count] = tile
        active_count += is_active
    episode.traced = active_count


@device
def _select_action(weights: Array, tiles: Array, exploration: float, rng: Record) -> int:
    """Select an action ε-greedily, breaking ties uniformly."""
    if sample_uniform(rng) < exploration:
        return sample_below(rng, len(tiles))
    best_action, best_value, tie_count = 0, -np.inf, 0
    for action in range(len(tiles)):
        value = _compute_value(weights, tiles[action])
        if value > best_value:
            best_action, best_value, tie_count = action, value, 1
        elif value == best_value:
            tie_count += 1
            best_action = best_action if sample_below(rng, tie_count) else action
    return best_action


@device
def _compute_value(weights: Array, tiles: Array) -> float:
    total = 0.0
    for tile in tiles:
        total += weights[tile]
    return total
