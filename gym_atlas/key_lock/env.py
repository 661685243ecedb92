"""The Gymnasium API of KeyLock."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_atlas.envs.config import RENDER_MODES
from gym_atlas.envs.display import FRAMES_PER_SECOND, BaseRenderer
from gym_atlas.envs.specs import SerializableSpec
from gym_atlas.key_lock import rules
from gym_atlas.key_lock.layout import AGENT, MAX_SIDE, TARGET, Layout, validate_layout
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array


class _Episode(NamedTuple):
    """Replaced in one assignment, so that an interrupt cannot leave the fields mismatched."""

    layout: Layout
    board: rules.PackedLayout
    state: Array


class KeyLockEnv(gym.Env[Array, Any]):
    """A grid world in which the agent collects keys and opens locks while avoiding pits.

    The observation is a float32 array of shape `(17,)`. For each of the four adjacent cells it has
    the distances to the nearest key, lock and beacon (-1 if there is none) and a pit flag. The last
    value is 1 if the agent holds every key. Actions 0 to 3 move north, east, south and west, 4
    picks up a key, and 5 opens a lock.

    >>> env = gym.make("Atlas-KeyLock-v0")
    >>> observation, info = env.reset(seed=0)
    >>> observation.shape, env.step(0)[1]
    ((17,), -10.0)

    Args:
        layout: The layout of every episode, unless `reset(options={"problem": layout})` sets one.
        rope: Whether to add four actions, each of which bridges an adjacent pit.
        render_mode: "rgb_array", "ansi", "human" or None.
    """

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": FRAMES_PER_SECOND}  # noqa: RUF012
    spec: Any = SerializableSpec()

    def __init__(
        self,
        layout: Layout | Mapping[str, Any] = TARGET,
        rope: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if isinstance(layout, Mapping) and layout.keys() == {"rows", "subgoals"}:  # from a spec
            layout = Layout(**layout)
        self.layout = validate_layout(layout)
        if render_mode is not None:
            self.render_mode = validation.validate_choice("render_mode", render_mode, RENDER_MODES)
        self._num_actions = rules.count_actions(validation.validate_bool("rope", rope))
        self.action_space = gym.spaces.Discrete(self._num_actions)
        max_distance = math.hypot(MAX_SIDE, MAX_SIDE)
        self.observation_space = gym.spaces.Box(
            np.array([*[rules.ABSENT] * 3, 0] * rules.NUM_SIDES + [0], np.float32),
            np.array([*[max_distance] * 3, 1] * rules.NUM_SIDES + [1], np.float32),
        )
        packed_layout = rules.PackedLayout.from_layout(self.layout)
        self._episode = _Episode(self.layout, packed_layout, packed_layout.create_initial_state())
        self._reward, self._outcome = np.zeros(1), np.zeros(1, np.uint8)
        self._renderer = BaseRenderer(self.render_mode)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: Seeds `np_random`. The dynamics are deterministic.
            options: `"problem"` is a `Layout` for this episode only.

        Returns:
            The observation and the info dict.

        Raises:
            ValueError: If the seed or an option is invalid.
        """
        problem_option = validation.validate_options(options, ["problem"]).get("problem")
        problem = self.layout if problem_option is None else validate_layout(problem_option)
        super().reset(seed=None if seed is None else validation.validate_seed(seed))
        packed_layout = (
            self._episode.board
            if problem == self.problem
            else rules.PackedLayout.from_layout(problem)
        )
        self._episode = _Episode(problem, packed_layout, packed_layout.create_initial_state())
        return self._get_observation(), {"is_success": False}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action.

        Args:
            action: An integer from 0 to 5, or to 9 with `rope=True`.

        Returns:
            `(observation, reward, terminated, truncated, info)`. `truncated` is always False, and
            `info` has `is_success`.

        Raises:
            ValueError: If `action` is not in the action space.
        """
        action_index = validation.validate_action(action, self._num_actions)
        _, packed_layout, state = self._episode
        rules.step_states(
            packed_layout, state, np.array([action_index]), self._reward, self._outcome
        )
        outcome = self._outcome.item()
        info = {"is_success": outcome == rules.SUCCESS}
        return self._get_observation(), self._reward.item(), outcome != rules.RUNNING, False, info

    @property
    def problem(self) -> Layout:
        """The current episode's layout."""
        return self._episode.layout

    def render(self) -> Any:
        """Return an RGB frame or a string, depending on `render_mode`. Human mode returns None."""
        from gym_atlas.key_lock.rendering import render_grid  # lazy import: it loads Pillow

        if not self._renderer.check_mode():
            return None
        _, packed_layout, state = self._episode
        cells = np.empty_like(packed_layout.cells)
        rules.write_cells(packed_layout, state, cells)
        cells[state["row"], state["column"]] = AGENT
        if self.render_mode == "ansi":
            return "\n".join(" ".join(map(chr, row)) for row in cells.tolist())
        frame = render_grid(
            cells, packed_layout.subgoals[int(self._read_sensors()[rules.HOLDS_KEY])] > 0
        )
        if self.render_mode == "rgb_array":
            return frame
        self._renderer.show_frame(frame)
        return None

    def close(self) -> None:
        self._renderer.close()

    def _get_observation(self) -> Array:
        if self.render_mode == "human":
            self.render()
        return self._read_sensors()

    def _read_sensors(self) -> Array:
        sensors = np.empty(rules.NUM_SENSORS, np.float32)
        _, packed_layout, state = self._episode
        rules.read_sensors(packed_layout, state, sensors[None])
        return sensors
