"""Conversions of the Dict observation for agents. Each accepts any leading batch axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_atlas.envs.features import FeatureScratch, count_features, write_features
from gym_atlas.levels.tiles import COLOURS, MAX_ENCODING, NUM_DIRECTIONS
from gym_atlas.tasks.edges import ACCEPT, MAX_STATES
from gym_atlas.tasks.packed import NO_EDGE, SOURCE
from gym_atlas.tasks.propositions import AT, FORM_NAMES, NUM_PROPOSITIONS, PROPOSITIONS
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_OBSERVATION_KEYS = ("direction", "image", "rm_edges", "rm_literals", "rm_state")
_PATTERN_ATTRIBUTES = ("ball", "square", "key", "door", *COLOURS, "open", "closed", "locked")

LITERAL_FEATURES = (
    "sign",
    *FORM_NAMES,
    *(
        f"{position} {attribute}"
        for position in ("first", "second")
        for attribute in _PATTERN_ATTRIBUTES
    ),
)

_PROPOSITION_FEATURES = np.zeros((NUM_PROPOSITIONS + 1, len(LITERAL_FEATURES)), np.float32)
for _row, (_form, _patterns) in zip(_PROPOSITION_FEATURES[1:], PROPOSITIONS, strict=True):
    if _form == AT:
        continue
    _row[LITERAL_FEATURES.index(FORM_NAMES[_form])] = 1
    for _position, _pattern in zip(("first", "second"), _patterns, strict=False):
        _row[
            [
                LITERAL_FEATURES.index(f"{_position} {attribute}")
                for attribute in _pattern
                if attribute
            ]
        ] = 1


def literal_features(rm_literals: Any) -> Array:
    """Encode each literal as its sign, its one-hot form and its one-hot object patterns.

    An attribute that a pattern leaves unspecified is all zeros, and so is padding. `at_goal` has
    only a sign.

    >>> row = literal_features([-1])[0]
    >>> {name: float(value) for name, value in zip(LITERAL_FEATURES, row) if value}
    {'sign': -1.0, 'front': 1.0, 'first ball': 1.0, 'first red': 1.0}

    Args:
        rm_literals: Signed proposition numbers of any shape, such as `observation["rm_literals"]`.

    Returns:
        A float32 array with one more axis, whose columns `LITERAL_FEATURES` names.

    Raises:
        ValueError: If a value is neither a literal nor padding.
    """
    literals = _validate_integer_array(
        "rm_literals", rm_literals, -NUM_PROPOSITIONS, NUM_PROPOSITIONS, np.int16
    )
    feature_rows: Array = _PROPOSITION_FEATURES[np.abs(literals)]
    feature_rows[..., 0] = np.sign(literals)
    return feature_rows


def edge_index(rm_edges: Any, max_states: int) -> tuple[Array, Array]:
    """Join a batch of reward machines into one graph, in PyTorch Geometric's format.

    State `s` of reward machine `i` is node `i * max_states + s`.

    Args:
        rm_edges: `observation["rm_edges"]`, of shape `(..., max_edges, 2)`.
        max_states: The number of nodes for each reward machine.

    Returns:
        The `(2, edges)` int64 source and target nodes, and a `(..., max_edges)` boolean mask of
        the edges that are not padding. Index `rm_literals` or `rm_rewards` with the mask to get
        their rows in the same order.

    Raises:
        ValueError: If `rm_edges` has the wrong shape, or a state is not below `max_states`.
    """
    max_states = validation.validate_integer("max_states", max_states, 1)
    edges = _validate_integer_array("rm_edges", rm_edges, NO_EDGE, max_states - 1, np.int64)
    if edges.ndim < 2 or edges.shape[-1] != 2:
        raise ValueError(f"rm_edges must have shape (..., max_edges, 2), got {edges.shape}")
    edge_mask = edges[..., SOURCE] != NO_EDGE
    batch_shape = edges.shape[:-2]
    node_offsets = max_states * np.arange(np.prod(batch_shape, dtype=int)).reshape(
        *batch_shape, 1, 1
    )
    return np.ascontiguousarray((edges + node_offsets)[edge_mask].T), edge_mask


def features(observation: Mapping[str, Any]) -> Array:
    """Convert a Dict observation to the vector that `observation="features"` would return.

    Args:
        observation: One Dict observation, or a batch of them.

    Returns:
        A float32 array of shape `(..., feature_count)`, with the batch axes of `observation`.

    Raises:
        ValueError: If a key is missing, a value is out of range or the shapes are inconsistent.
    """
    if not isinstance(observation, Mapping) or not all(
        key in observation for key in _OBSERVATION_KEYS
    ):
        actual: Any = list(observation) if isinstance(observation, Mapping) else type(observation)
        raise ValueError(
            f"expected an observation with {', '.join(_OBSERVATION_KEYS)}, got {actual}"
        )
    batch_shape, image_shape = np.shape(observation["direction"]), np.shape(observation["image"])
    if image_shape[-1:] != (3,) or 0 in image_shape[-3:]:
        raise ValueError(f"image must have shape (..., view, view, 3), got {image_shape}")

    def flatten_batch(array: Array) -> Array:
        return array.reshape(-1, *array.shape[len(batch_shape) :])

    direction, image, edges, literals, state = (
        flatten_batch(_validate_integer_array(key, observation[key], low, high, dtype))
        for key, low, high, dtype in [
            ("direction", 0, NUM_DIRECTIONS - 1, np.int64),
            ("image", 0, MAX_ENCODING, np.uint8),
            ("rm_edges", NO_EDGE, MAX_STATES - 1, np.int16),
            ("rm_literals", -NUM_PROPOSITIONS, NUM_PROPOSITIONS, np.int16),
            ("rm_state", 0, MAX_STATES - 1, np.int64),
        ]
    )
    batch_size, view_size, max_edges = (
        len(direction),
        image.shape[1],
        edges.shape[1] if edges.ndim > 1 else 0,
    )
    shapes = image.shape, edges.shape, literals.shape[:-1], state.shape
    edge_shape = (batch_size, max_edges)
    if shapes != (
        (batch_size, view_size, view_size, 3),
        (*edge_shape, 2),
        edge_shape,
        (batch_size,),
    ):
        actual = {key: np.shape(value) for key, value in observation.items()}
        raise ValueError(f"the shapes of the observation do not go together: {actual}")

    max_states = 1 + int(max(edges.max(initial=ACCEPT), state.max(initial=ACCEPT)))
    result = np.empty((batch_size, count_features(view_size)), np.float32)
    scratch = FeatureScratch.create_empty(view_size, max_states)
    write_features(direction, image, edges, literals, state, scratch, result)
    return result.reshape(*batch_shape, result.shape[1])


def _validate_integer_array(name: str, values: Any, low: Any, high: Any, dtype: Any) -> Array:
    array = validation.convert_to_array(name, values)
    if array.dtype.kind not in "iuf":  # some libraries cast every observation to float
        raise ValueError(f"{name} must be whole numbers, got {array.dtype}")
    is_invalid = ~((array >= low) & (array <= high) & (array == np.floor(array)))
    if is_invalid.any():
        raise ValueError(
            f"{name} must be whole numbers from {low} to {high}, got {array[is_invalid][0]}"
        )
    return np.array(array, dtype, order="C")
