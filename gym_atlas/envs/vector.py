"""The native vector environment."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numba
import numpy as np
from gymnasium.vector import AutoresetMode

from gym_atlas.engine import buffers
from gym_atlas.engine.engine import Engine
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.engine.state import StepOutputs
from gym_atlas.envs import arguments, spaces
from gym_atlas.envs.base import NativeVectorEnv
from gym_atlas.envs.config import RENDER_MODES, ConfigSpec, EnvConfig, resolve_problems
from gym_atlas.envs.display import FRAMES_PER_SECOND, GridRenderer
from gym_atlas.envs.features import FeatureScratch, compute_features, count_features
from gym_atlas.envs.specs import find_registered_keywords
from gym_atlas.levels.defaults import DEFAULT_MAX_STEPS
from gym_atlas.problems.batch import ProblemBatch, ProblemList
from gym_atlas.problems.problem import Problem
from gym_atlas.utils import validation
from gym_atlas.utils.devices import is_cuda
from gym_atlas.utils.jit import Array

_NO_ENVS = np.empty(0, np.int64)


class AtlasVectorEnv(NativeVectorEnv):
    """A vector environment that matches `SyncVectorEnv`, but steps the batch in one kernel call.

    >>> envs = gym.make_vec("Atlas-MultiRoom-v0", num_envs=64)
    >>> observations, infos = envs.reset(seed=0)
    >>> observations["image"].shape
    (64, 5, 5, 3)

    Args:
        num_envs: The number of sub-environments.
        max_episode_steps: The step count at which episodes are truncated; None for no limit.
        autoreset_mode: An `AutoresetMode`, or its name.
        num_threads: The number of stepping threads. More than one makes the process unsafe to fork.
        copy: If False, each step or reset overwrites the arrays that the previous one returned.
        device: Must be "cpu" here. For "cuda", `make_vector_env` creates a `CudaVectorEnv`.
        **keywords: The fields of `EnvConfig`.

    Attributes:
        on_episodes_end: If set, called with the indices of the sub-environments whose episodes have
            just ended, before any of them is reset.

    Raises:
        ValueError: If an argument is unknown or invalid, or has no effect.
    """

    metadata = {  # noqa: RUF012
        "render_modes": list(RENDER_MODES),
        "render_fps": FRAMES_PER_SECOND,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }
    spec: Any = ConfigSpec()
    gpu: Any = None
    _problem_options = ("problems", "problem")
    _renderer: GridRenderer

    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = DEFAULT_MAX_STEPS,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        num_threads: int = 1,
        copy: bool = True,
        device: str = "cpu",
        **keywords: Any,
    ) -> None:
        super().__init__(num_envs, autoreset_mode)
        if is_cuda(device) and self.gpu is None:
            raise ValueError(f"{type(self).__name__} needs device='cpu', got {device!r}")
        threads = min(
            validation.validate_integer("num_threads", num_threads, 1),
            numba.config.NUMBA_NUM_THREADS,
        )
        if num_threads != 1 and self.gpu is not None:
            raise validation.SettingError(
                f"num_threads has an effect only with device='cpu', got {num_threads}",
                "num_threads",
            )
        max_steps = arguments.parse_max_steps(max_episode_steps)

        self.config = EnvConfig.from_keywords(keywords, find_registered_keywords())
        self.engine = self._make_engine(max_steps, threads)
        self._set_spaces(
            spaces.make_observation_space(self.config), gym.spaces.Discrete(NUM_ACTIONS)
        )
        self.render_mode = self.config.render_mode
        self.on_episodes_end: Callable[[Array], None] | None = None

        self._copy = validation.validate_bool("copy", copy)
        self._create_output_iterators()
        self._scratch = FeatureScratch.create_empty(
            self.engine.rules.view_size, self.engine.limits.max_states
        )
        self._uses_features = self.config.observation == "features"
        self._renderer = GridRenderer(self.render_mode)
        self._ended = _NO_ENVS  # the sub-environments that have ended and are not yet reset

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Apply one action in each sub-environment.

        Args:
            actions: Integers from 0 to 5, of shape `(num_envs,)`.

        Returns:
            The observations, rewards, terminations, truncations and infos. Each array has a
            leading axis of length `num_envs`.

        Raises:
            ValueError: If the shape, the dtype or a value of `actions` is invalid.
            ResetNeeded: Before the first reset, or if an episode has ended without autoreset.
        """
        actions = arguments.parse_actions(actions, self.num_envs)
        if not self._has_reset:
            self._check_reset()
        previously_ended = self._ended
        if len(previously_ended) and self.autoreset_mode is AutoresetMode.DISABLED:
            self._raise_episode_ended(previously_ended[0])

        out = next(self._outputs)
        num_ended = self.engine.step(actions, out)
        infos = {"is_success": out.success, "_is_success": next(self._masks)}
        if len(previously_ended):  # next-step mode: the reset overwrites their step's outputs
            self.engine.reset_from_source(previously_ended, out)
        if num_ended > len(previously_ended):  # `num_ended` includes the previously ended
            self._finish_episodes(out, infos)
        else:
            self._ended = _NO_ENVS
        if self.render_mode == "human":
            self.render()
        return self._build_observations(out), out.reward, out.terminated, out.truncated, infos

    @property
    def problems(self) -> Sequence[Problem]:
        """The current problem of each sub-environment, as it was at reset."""
        self._check_reset()
        engine = self.get_host_engine()
        return ProblemList(engine.problems.take(engine.env_indices))

    def labels(self) -> Sequence[frozenset[str]]:
        """Return the names of the currently true propositions of each sub-environment."""
        self._check_reset()
        engine = self.get_host_engine()
        return engine.get_labels(engine.env_indices)

    def render(self) -> tuple[Any, ...] | None:
        """Return one RGB frame or string per sub-environment. Human mode returns None."""
        self._check_reset()
        return self._renderer.render(self.get_host_engine())

    def get_host_engine(self) -> Engine:
        """Return the engine, or a host copy of it if it is on a GPU."""
        return self.engine

    def _make_engine(self, max_steps: int, threads: int) -> Engine:
        return self.config.make_engine(self.num_envs, max_steps, threads)

    def _parse_problems(self, shared: Any, per_env: Any, env_indices: Array) -> ProblemBatch | None:
        fit_problems = self.config.fit_problems
        if shared is not None:
            return fit_problems(ProblemBatch.pack([shared])).take(np.zeros_like(env_indices))
        if per_env is None:
            return None
        batch = ProblemBatch.pack(resolve_problems(per_env))
        if batch.size not in (self.num_envs, len(env_indices)):
            raise ValueError(
                f"expected a problem for each of {self.num_envs} environments, got {batch.size}"
            )
        return fit_problems(batch.take(env_indices) if batch.size == self.num_envs else batch)

    def _reset_envs(
        self, mask: Array, env_indices: Array, seeds: dict[int, int], problems: ProblemBatch | None
    ) -> Any:
        if not self._has_reset and len(seeds) < self.num_envs:
            self.engine.seed(env_indices, self.np_random.integers(2**63, size=self.num_envs))
        self.engine.seed(np.fromiter(seeds, np.int64), seeds.values())

        out = next(self._outputs)
        if len(env_indices) < self.num_envs:
            self.engine.write_outputs(out)
        if problems is None:
            self.engine.reset_from_source(env_indices, out)
        else:
            self.engine.reset_to_problems(env_indices, problems, out)
        self._ended = self._ended[~mask[self._ended]]
        self._has_reset = True
        if self.render_mode == "human":
            self.render()
        return self._build_observations(out)

    def _finish_episodes(self, out: StepOutputs, infos: dict[str, Any]) -> None:
        mask = out.terminated | out.truncated
        self._ended = ended = mask.nonzero()[0]
        if self.on_episodes_end is not None and len(ended):
            self.on_episodes_end(ended)
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            return

        final = StepOutputs(*[field.take(ended, axis=0) for field in out])
        observations = self._split_observations(final)
        self._add_final_infos(infos, mask, ended, observations, out.success.copy())
        self.engine.reset_from_source(ended, out)
        out.reward[ended] = final.reward
        out.terminated[ended], out.truncated[ended] = final.terminated, final.truncated
        self._ended = _NO_ENVS

    def _split_observations(self, out: StepOutputs) -> Iterable[Any]:
        """Return one observation per row of `out`."""
        if self._uses_features:
            rows = np.empty((len(out.image), count_features(out.image.shape[1])), np.float32)
            return compute_features(out, self._scratch, rows)
        arrays = out.get_observations()
        return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]

    def _build_observations(self, out: StepOutputs) -> Any:
        if not self._uses_features:
            return out.get_observations()
        return compute_features(out, self._scratch, next(self._features))

    def _create_output_iterators(self) -> None:
        """Create the infinite iterators of the output arrays that `reset` and `step` return."""
        size, view_size = self.num_envs, self.engine.rules.view_size
        layout = StepOutputs.get_layout(size, self.engine.limits, view_size)
        fields = zip(
            *(buffers.iterate_arrays(*field, self._copy) for field in layout), strict=False
        )
        # Equivalent to `StepOutputs._make`, but without a Python-level call.
        make_outputs = partial(tuple.__new__, StepOutputs)
        self._outputs: Iterator[StepOutputs] = map(make_outputs, fields)
        self._features = buffers.iterate_arrays(
            (size, count_features(view_size)), np.float32, self._copy
        )
        self._masks = buffers.iterate_masks(size)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if not isinstance(value, Iterator)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._create_output_iterators()
