"""The engine's data structures: configuration, per-environment state and step outputs."""

from typing import Any, NamedTuple

import numpy as np

from gym_atlas.levels.defaults import DEFAULT_VIEW_SIZE
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.utils.jit import Array

REWARD_MODES = ("final", "edge", "potential")
UNSHAPED, PER_EDGE, POTENTIAL = range(len(REWARD_MODES))
NO_STEP_LIMIT = 2**62
NO_HORIZON = 0

ENV_STATE_DTYPE = np.dtype(
    [
        # Bit masks of the tiles that can trigger an edge out of the current state: the tile in
        # front, and the first and second operands of a `next`.
        ("front_triggers", np.int64),
        ("first_triggers", np.int64),
        ("second_triggers", np.int64),
        ("self_loop_reward", np.float64),  # for a step in which no edge fires
        ("task_return", np.float64),  # episode return, without shaping
        ("steps", np.int64),
        ("pocket_triggers", np.uint32),  # carried-tile triggers
        ("position", np.int32),  # an index into the flat, padded grid
        ("state", np.int16),  # of the reward machine
        ("distance", np.int16),  # in edges, from the state to acceptance
        ("direction", np.uint8),
        ("pocket", np.uint8),  # carried tile
        ("is_burnt", np.bool_),  # is in lava, which fails the episode in any reward machine state
        ("may_have_pair", np.bool_),  # False while no first trigger is adjacent to a second
    ],
    align=True,
)
"""Everything that a typical step accesses besides the grid, in one 64-byte cache line."""


class EngineConfig(NamedTuple):
    """The settings that every environment of a batch shares.

    A grid is flat, with `margin` unseen cells around it, so that a view needs no bounds checks.
    The margin to the right of one row is also the one to the left of the next.
    """

    view_size: int
    margin: int
    stride: int
    max_steps: int
    end_on_dead_state: bool
    reward_mode: int
    edge_bonus: float
    shaping_discount: float
    reward_horizon: int

    @classmethod
    def from_settings(
        cls,
        max_size: int,
        view_size: int = DEFAULT_VIEW_SIZE,
        max_steps: int = NO_STEP_LIMIT,
        end_on_dead_state: bool = False,
        reward_mode: int = UNSHAPED,
        edge_bonus: float = 0.0,
        shaping_discount: float = 1.0,
        reward_horizon: int = NO_HORIZON,
    ) -> "EngineConfig":
        """Create a config for levels of up to `max_size` cells a side, deriving the padding."""
        margin = view_size - 2  # the agent is never in the border
        stride = max_size + margin
        reward_settings = reward_mode, edge_bonus, shaping_discount, reward_horizon
        return cls(view_size, margin, stride, max_steps, end_on_dead_state, *reward_settings)

    @property
    def grid_cells(self) -> int:
        """The length of a flat grid, including its margins."""
        return (self.stride + self.margin) * self.stride + self.margin


class EnvStates(NamedTuple):
    """The running state of a batch of environments."""

    status: Array  # ENV_STATE_DTYPE records
    grids: Array
    distances: Array  # from each reward machine state to acceptance
    shaped_rewards: Array  # each edge's reward, with shaping
    # Aliases of the arrays in the batch of current problems.
    edges: Array
    literals: Array
    rewards: Array

    @classmethod
    def from_problems(
        cls, problems: ProblemBatch, limits: Limits, rules: EngineConfig
    ) -> "EnvStates":
        """Allocate the state of one environment for each row of `problems`."""
        size = problems.size
        return cls(
            status=np.zeros(size, ENV_STATE_DTYPE),
            grids=np.zeros((size, rules.grid_cells), np.uint8),
            distances=np.zeros((size, limits.max_states), np.int16),
            shaped_rewards=np.zeros((size, limits.max_edges), np.float32),
            edges=problems.edges,
            literals=problems.literals,
            rewards=problems.rewards,
        )


class StepOutputs(NamedTuple):
    """The observations of a batch, under their public names, and the outcome of a step."""

    direction: Array
    image: Array
    rm_edges: Array
    rm_literals: Array
    rm_rewards: Array
    rm_state: Array
    reward: Array
    terminated: Array
    truncated: Array
    success: Array

    @staticmethod
    def get_layout(size: int, limits: Limits, view_size: int) -> list[tuple[tuple[int, ...], Any]]:
        """Return the shape and dtype of each field."""
        return [
            ((size,), np.int64),
            ((size, view_size, view_size, 3), np.uint8),
            ((size, limits.max_edges, 2), np.int16),
            ((size, limits.max_edges, limits.max_literals), np.int16),
            ((size, limits.max_edges), np.float32),
            ((size,), np.int64),
            ((size,), np.float64),
            *[((size,), np.bool_)] * 3,
        ]

    @classmethod
    def create_empty(cls, size: int, limits: Limits, view_size: int) -> "StepOutputs":
        return cls(*(np.empty(*field) for field in cls.get_layout(size, limits, view_size)))

    def get_observations(self) -> dict[str, Array]:
        """Return the observation fields as a dict, without copying."""
        return {
            "direction": self.direction,
            "image": self.image,
            "rm_edges": self.rm_edges,
            "rm_literals": self.rm_literals,
            "rm_rewards": self.rm_rewards,
            "rm_state": self.rm_state,
        }
