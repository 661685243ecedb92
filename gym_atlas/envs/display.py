"""Gymnasium's render modes. The drawing code is imported lazily."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym

from gym_atlas.engine.engine import Engine
from gym_atlas.levels.level import Level

FRAMES_PER_SECOND = 10
MAX_ENVS_IN_WINDOW = 4

type Frames = tuple[Any, ...]


class BaseRenderer:
    """Holds a render mode, and the window that human mode opens for its first frame."""

    def __init__(self, mode: str | None) -> None:
        self._mode = mode
        self._window: Any = None

    def check_mode(self) -> bool:
        """Return whether a render mode is set, and warn if it is not."""
        if self._mode is None:
            gym.logger.warn("render() needs a render_mode, such as render_mode='rgb_array'")
        return self._mode is not None

    def render_batch(self, draw_frames: Callable[[slice], Frames]) -> Frames | None:
        """Return `draw_frames` of all environments. Human mode displays the first few instead."""
        from gym_atlas import rendering

        if not self.check_mode():
            return None
        if self._mode != "human":
            return draw_frames(slice(None))
        self.show_frame(rendering.tile_up(draw_frames(slice(MAX_ENVS_IN_WINDOW))))
        return None

    def show_frame(self, frame: Any) -> None:
        from gym_atlas import rendering

        self._window = self._window or rendering.Window(FRAMES_PER_SECOND)
        self._window.show(frame)

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._mode,)  # a window cannot be copied


class GridRenderer(BaseRenderer):
    """Renders an engine's environments in one render mode."""

    def render(self, engine: Engine, teammates: Sequence[Level] = ()) -> Frames | None:
        return self.render_batch(partial(self._draw_frames, engine, teammates))

    def _draw_frames(self, engine: Engine, teammates: Sequence[Level], rows: slice) -> Frames:
        from gym_atlas import rendering

        batch = engine.snapshot_problems(engine.env_indices[rows])
        states = engine.env_states.status["state"].tolist()
        scenes = [(batch.problem(env), states[env]) for env in range(batch.size)]
        if self._mode == "ansi":
            return tuple(rendering.as_text(*scene, teammates=teammates) for scene in scenes)

        view_size, grid_size = engine.rules.view_size, engine.limits.max_size
        return tuple(
            rendering.picture(*scene, view_size=view_size, grid_size=grid_size, teammates=teammates)
            for scene in scenes
        )
