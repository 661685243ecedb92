"""`Atlas-PointMass-v0`: steer a mass through a door whose position and width are the context."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from gym_atlas.contexts import ContextBox
from gym_atlas.distributions import Cauchy
from gym_atlas.envs import arguments
from gym_atlas.envs.base import NativeVectorEnv, ResetCheckMixin
from gym_atlas.envs.display import FRAMES_PER_SECOND, BaseRenderer, Frames
from gym_atlas.envs.specs import SerializableSpec
from gym_atlas.point_mass import physics
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.utils.rng import create_streams

CONTEXTS = ContextBox(
    [-physics.HALF_WIDTH, physics.MIN_DOOR_WIDTH],
    [physics.HALF_WIDTH, physics.MAX_DOOR_WIDTH],
    initial=Cauchy([0, 4.25], [2, 1.875]),
    target=Cauchy(
        [physics.TARGET_CENTRE, physics.TARGET_WIDTH],
        [physics.TARGET_CENTRE_SCALE, physics.TARGET_WIDTH_SCALE],
    ),
    names=physics.OBSERVATION_FIELDS[-2:],
)
RENDER_MODES = ("rgb_array", "human")

_SAMPLE_FROM_TARGET = np.empty((0, CONTEXTS.dimension))
_MAX_NOISE = 1e6
_MAX_SPEED = float(np.finfo(np.float32).max)  # walls bound the position, but not the velocity


class _PointMassMixin(ResetCheckMixin):
    """The state and logic shared by the single and the vector environment."""

    context_box = CONTEXTS
    spec: Any = SerializableSpec()
    np_random: np.random.Generator

    def _initialize_state(self, env_count: int, noise: Any, render_mode: Any) -> tuple[Any, Any]:
        """Allocate the state, and return one environment's observation and action spaces."""
        self._noise = validation.validate_number("noise", noise, 0, _MAX_NOISE)
        if render_mode is not None:
            validation.validate_choice("render_mode", render_mode, RENDER_MODES)
        self._renderer, self.render_mode = BaseRenderer(render_mode), render_mode
        self._masses, self._streams = (
            np.zeros(env_count, physics.MASS_DTYPE),
            create_streams([0] * env_count),
        )
        self._needs_reset = np.zeros(env_count, np.bool_)  # ended, and not reset yet
        state_bounds = np.array([physics.HALF_WIDTH, _MAX_SPEED, physics.HALF_HEIGHT, _MAX_SPEED])
        low, high = np.array(
            [[*-state_bounds, *CONTEXTS.low], [*state_bounds, *CONTEXTS.high]], np.float32
        )
        return gym.spaces.Box(low, high), gym.spaces.Box(
            -physics.MAX_FORCE, physics.MAX_FORCE, (2,)
        )

    def _seed_streams(self, seeds: dict[int, int]) -> None:
        if not self._has_reset:
            self._streams = create_streams(self.np_random.integers(2**63, size=len(self._masses)))
        if seeds:
            self._streams[list(seeds)] = create_streams(seeds.values())
        self._has_reset = True

    def _start_episodes(self, env_indices: Array, contexts: Array = _SAMPLE_FROM_TARGET) -> None:
        physics.reset_masses(self._masses, env_indices, contexts, self._streams)
        self._needs_reset[env_indices] = False

    def _apply_actions(self, actions: Any, shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
        """Step the physics, and return the rewards, the crash flags and the success flags."""
        self._check_reset()
        action_array, env_count = validation.convert_to_array("actions", actions), len(self._masses)
        if action_array.shape == shape and action_array.dtype.kind in "iuf":
            forces = np.array(action_array, np.float64, order="C").reshape(env_count, 2)
            results = (
                np.empty(env_count),
                np.empty(env_count, np.bool_),
                np.empty(env_count, np.bool_),
            )
            if physics.step_masses(
                self._masses, forces, self._needs_reset, self._noise, self._streams, *results
            ):
                return results
        raise ValueError(
            f"expected forces of shape {shape}, none of them NaN, got {action_array!r}"
        )

    def _get_state_view(self) -> Array:
        """Return a float64 view of the state, with one row of observation fields per mass."""
        return self._masses.view(np.float64).reshape(len(self._masses), -1)[:, :-1]

    def _get_observations(self) -> Array:
        if self.render_mode == "human":
            self._render_frames()
        return self._get_state_view().astype(np.float32)

    def _get_contexts(self) -> Array:
        self._check_reset()
        return self._get_state_view()[:, -CONTEXTS.dimension :].copy()

    def _render_frames(self) -> Frames | None:
        from gym_atlas.point_mass.rendering import render_point_mass  # lazy: it loads the canvas

        self._check_reset()
        return self._renderer.render_batch(
            lambda rows: tuple(map(render_point_mass, self._masses[rows]))
        )


class PointMassEnv(_PointMassMixin, gym.Env[Array, Array]):
    """A point mass that must pass through a door to reach a goal. Hitting the wall terminates.

    The observation is (x, vx, y, vy, door centre, door width) as float32, and the action is a
    force of shape `(2,)`, clipped to [-10, 10].

    >>> env = gym.make("Atlas-PointMass-v0")
    >>> env.reset(seed=0, options={"context": [2, 1]})[0].tolist()
    [0.0, 0.0, 3.0, 0.0, 2.0, 1.0]

    Args:
        noise: The standard deviation of the acceleration noise.
        render_mode: "rgb_array", "human" or None.
    """

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": FRAMES_PER_SECOND}  # noqa: RUF012

    def __init__(self, *, noise: float = physics.NOISE, render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = self._initialize_state(1, noise, render_mode)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: The random seed.
            options: `"context"` sets this episode's (door centre, door width). By default it is
                sampled from the target distribution.

        Returns:
            The observation and the info dict.

        Raises:
            ValueError: If the seed, an option or the context is invalid.
        """
        context_option = validation.validate_options(options, ["context"]).get("context")
        contexts = (
            _SAMPLE_FROM_TARGET
            if context_option is None
            else CONTEXTS.validate_contexts(context_option)[None]
        )
        seeds = {} if seed is None else {0: validation.validate_seed(seed)}
        super().reset(seed=seeds.get(0))
        self._seed_streams(seeds)
        self._start_episodes(np.arange(1), contexts)
        return self._get_observations()[0], {"is_success": False}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply a force, and return (observation, reward, terminated, truncated, info).

        Raises:
            ValueError: If `action` is not numeric with shape `(2,)`, or contains NaN.
            ResetNeeded: If `reset` has not been called.
        """
        reward, crash, success = self._apply_actions(action, (2,))
        info = {"is_success": success.item()}
        return self._get_observations()[0], reward.item(), crash.item(), False, info

    @property
    def context(self) -> Array:
        """The current episode's context: a float64 array of (door centre, door width)."""
        return np.asarray(self._get_contexts()[0])

    def render(self) -> Any:
        frames = self._render_frames()
        return frames and frames[0]

    def close(self) -> None:
        self._renderer.close()


class PointMassVectorEnv(_PointMassMixin, NativeVectorEnv):
    """A vector environment that matches `SyncVectorEnv`, but steps all masses in one kernel call.

    The observations are float32 of shape `(num_envs, 6)`.

    Args:
        num_envs: The number of sub-environments.
        max_episode_steps: The step count at which episodes are truncated; None for no limit.
        autoreset_mode: An `AutoresetMode`, or its name.
        noise: The standard deviation of the acceleration noise.
        render_mode: "rgb_array", "human" or None.
    """

    metadata = PointMassEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    _problem_options = ("contexts", "context")

    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = 200,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        noise: float = physics.NOISE,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(num_envs, autoreset_mode)
        self._max_steps = arguments.parse_max_steps(max_episode_steps)
        self._set_spaces(*self._initialize_state(self.num_envs, noise, render_mode))

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Apply one force in each sub-environment.

        Args:
            actions: Forces of shape `(num_envs, 2)`.

        Returns:
            The batched observations, rewards, terminations, truncations and infos.

        Raises:
            ValueError: If `actions` has another shape or contains NaN.
            ResetNeeded: Before the first reset, or if an episode has ended without autoreset.
        """
        (previously_ended,) = self._needs_reset.nonzero()
        if len(previously_ended) and self.autoreset_mode is AutoresetMode.DISABLED:
            self._raise_episode_ended(previously_ended[0])
        rewards, terminated, successes = self._apply_actions(actions, (self.num_envs, 2))
        if len(previously_ended):
            self._start_episodes(previously_ended)
        truncated = self._masses["steps"] >= self._max_steps
        self._needs_reset = terminated | truncated
        infos = {"is_success": successes, "_is_success": np.ones(self.num_envs, np.bool_)}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and self._needs_reset.any():
            mask = self._needs_reset.copy()
            (ended,) = mask.nonzero()
            observations = self._get_state_view()[ended].astype(np.float32)
            self._add_final_infos(infos, mask, ended, observations, successes & mask)
            successes[ended] = False
            self._start_episodes(ended)
        return self._get_observations(), rewards, terminated, truncated, infos

    @property
    def contexts(self) -> Array:
        """The current context of each sub-environment, as float64 of shape `(num_envs, 2)`."""
        return self._get_contexts()

    def render(self) -> tuple[Any, ...] | None:
        return self._render_frames()

    def _parse_problems(self, shared: Any, per_env: Any, env_indices: Array) -> Array:
        if shared is not None:
            return np.tile(CONTEXTS.validate_contexts(shared), (len(env_indices), 1))
        if per_env is None:
            return _SAMPLE_FROM_TARGET
        if validation.convert_to_array("contexts", per_env).shape[:1] == (len(env_indices),):
            return CONTEXTS.validate_contexts(per_env, len(env_indices))
        return CONTEXTS.validate_contexts(per_env, self.num_envs)[env_indices]

    def _reset_envs(
        self, mask: Array, env_indices: Array, seeds: dict[int, int], problems: Array
    ) -> Array:
        self._seed_streams(seeds)
        self._start_episodes(env_indices, problems)
        return self._get_observations()


create_vector_env = partial(PointMassVectorEnv, max_episode_steps=None)
"""The registered entry point. `make_vec` omits `max_episode_steps` if the spec has no limit."""
