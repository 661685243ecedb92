"""The space whose contexts are settings of the ATLAS problem sampler."""

from types import EllipsisType
from typing import Any

import numpy as np

from gym_atlas.distributions import Gaussian
from gym_atlas.engine.sources import ProblemSource, SamplerSource
from gym_atlas.engine.state import EngineConfig
from gym_atlas.envs.config import EnvConfig
from gym_atlas.levels.rooms import MAX_MOVABLES, ROOM_COUNTS
from gym_atlas.planner.source import SolvableSource
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.problems.problem import Problem
from gym_atlas.problems.sampler import SamplerConfig
from gym_atlas.utils.jit import Array
from gym_atlas.utils.rng import create_streams
from gym_atlas.wrappers.spaces.configured import ConfiguredSpace
from gym_atlas.wrappers.spaces.contexts import ContextSpace

_INITIAL_SPREAD = 1 / 8  # the standard deviation, as a fraction of each axis's range


class SamplerSpace(ConfiguredSpace, ContextSpace):
    """Contexts of the form (rooms, objects, task length). Each episode samples a new problem.

    Each element is rounded to the nearest value that the environment's keywords allow. The wrappers
    create this space by default for a contextual curriculum on an ATLAS environment. In a wrapper,
    the space inherits every unspecified setting from the environment.

    >>> space = SamplerSpace(rooms=(1, 2, 4))
    >>> space.settings([[3.2, 5.7, 1.1]]).tolist()
    [[4, 6, 1]]

    Args:
        config: An environment's config, or None to create one from `keywords`.
        max_episode_steps: The maximum length of a valid plan, under `solvable_only`.
        initial: The initial distribution. Defaults to a Gaussian around the simplest settings.
        target: The target distribution. Defaults to uniform.
        **keywords: The fields of `EnvConfig`.

    Raises:
        ValueError: If a setting is invalid, or `problems` or `caves` is set.
    """

    def __init__(
        self,
        config: EnvConfig | None = None,
        max_episode_steps: int | EllipsisType | None = ...,
        *,
        initial: Any = None,
        target: Any = None,
        **keywords: Any,
    ) -> None:
        self._explicit_initial, self._explicit_target = initial, target
        self._initialise_settings(config, max_episode_steps, keywords)

    def _apply_config(self, config: EnvConfig, step_limit: int) -> None:
        if config.problems is not None or config.caves is not None:
            raise ValueError("contexts are the sampler's settings, so leave out problems=")
        self._base_sampler_config = config.sampler_config
        super()._apply_config(config, step_limit)
        rooms = self._room_counts = np.array(sorted(config.get_room_counts()))
        self._room_midpoints = (rooms[:-1] + rooms[1:]) / 2
        objects = self._base_sampler_config.min_objects, self._base_sampler_config.max_objects
        if config.objects is None:
            objects = 1, MAX_MOVABLES[ROOM_COUNTS.index(rooms[-1])]
        lengths = self._base_sampler_config.min_length, self._base_sampler_config.max_length
        self._minimum, self._maximum = np.array([rooms[[0, -1]], objects, lengths]).T
        low, high = self._minimum - 0.5, self._maximum + 0.5
        initial, target = self._explicit_initial, self._explicit_target
        if initial is None:
            initial = Gaussian(self._minimum, _INITIAL_SPREAD * (high - low))
        names = ("rooms", "objects", "task_length")
        ContextSpace.__init__(self, low, high, initial=initial, target=target, names=names)
        self._sampler_configs: dict[tuple[int, ...], SamplerConfig] = {}

    def _apply_rules(self, rules: EngineConfig) -> None:
        self._sampler = SamplerSource(self._base_sampler_config, self.limits, rules)
        self._source: ProblemSource = self._sampler
        if self.config.solvable_only:
            self._source = SolvableSource(self._sampler, self.limits, rules)

    def _validate_result(self, problems: Any, method: str) -> Array:
        return ContextSpace.checked(self, problems)  # these numbers reach the sampler's kernel

    def settings(self, contexts: Any) -> Array:
        """Round contexts to sampler settings.

        Args:
            contexts: An array of shape `(n, 3)`, which is clipped to the box.

        Returns:
            An int64 array of shape `(n, 3)`.

        Raises:
            ValueError: If `contexts` has another shape, or contains NaN.
        """
        return self._round_to_settings(self.draws_of(contexts).problems)

    def fill_batch(self, batch: ProblemBatch, rows: Array, contexts: Array, streams: Array) -> None:
        """Sample one problem per context into `rows` of `batch`, as a `ProblemSource` does."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for row, settings in zip(
            rows.tolist(), self._round_to_settings(contexts).tolist(), strict=True
        ):
            groups.setdefault(tuple(settings), []).append(row)
        for settings, group_rows in groups.items():
            self._sampler.sampler_config = self._sampler_configs.get(
                settings
            ) or self._create_sampler_config(*settings)
            self._source.fill_batch(batch, np.array(group_rows, np.int64), streams)

    def problem(self, context: Any, rng: np.random.Generator) -> Problem:
        """Sample one problem with the sampler settings of a context.

        Args:
            context: An array of shape `(3,)`.
            rng: The random number generator.

        Returns:
            The problem.

        Raises:
            ValueError: If `context` is invalid.
        """
        batch = ProblemBatch.create_empty(1, self.limits)
        streams = create_streams(rng.integers(2**63, size=1))
        self.fill_batch(batch, np.arange(1), self.validate_contexts(context)[None], streams)
        return batch.problem(0)

    def _round_to_settings(self, rows: Array) -> Array:
        settings = np.minimum(np.maximum(np.rint(rows), self._minimum), self._maximum).astype(
            np.int64
        )
        settings[:, 0] = self._room_counts[self._room_midpoints.searchsorted(rows[:, 0])]
        return np.asarray(settings)

    def _create_sampler_config(self, rooms: int, objects: int, length: int) -> SamplerConfig:
        sampler_config = self._sampler_configs[rooms, objects, length] = (
            self._base_sampler_config._replace(
                layout_mask=1 << ROOM_COUNTS.index(rooms),
                min_objects=objects,
                max_objects=objects,
                min_length=length,
                max_length=length,
            )
        )
        return sampler_config
