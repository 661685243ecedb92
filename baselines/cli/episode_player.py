"""Episode playback and the display window, shared by `solve`, `show` and `play`."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from gym_atlas import Problem
from gym_atlas.baselines.evaluation import get_evaluation_keywords
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.rendering import Window, picture
from gym_atlas.tasks.edges import get_state_name
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_FRAMES_PER_SECOND = 60


class EpisodePlayer:
    """Steps one episode of a problem, and tracks its reward machine state."""

    def __init__(self, problem: Problem, max_steps: int) -> None:
        self.task, self.steps, self.is_done = problem.task, 0, False
        self._env: Any = gym.make(
            "Atlas-MultiRoom-v0",
            problems=[problem],
            max_episode_steps=max_steps,
            end_on_dead_state=True,
        )
        self.state: int = self._env.reset()[0]["rm_state"]

    def step(self, action: int) -> None:
        """Apply `action`, and update `state`, `steps` and `is_done`."""
        observation, _, terminated, truncated, _ = self._env.step(action)
        self.state, self.is_done = observation["rm_state"], terminated or truncated
        self.steps += 1

    def format_transition(self, previous_state: int) -> str:
        """Return the transition from `previous_state` to the current state, such as "u0 -> u1"."""
        return f"{get_state_name(previous_state)} -> {get_state_name(self.state)}"

    def render_frame(self) -> Array:
        """Return an RGB image of the current level and the reward machine."""
        return picture(Problem(self._env.unwrapped.level, self.task), self.state)


def get_step_limit(problems: Mapping[str, Problem], max_steps: int | None) -> int:
    """Return `--max-steps` or, by default, the step limit that `eval` uses for `problems`."""
    if max_steps is not None:
        return validation.validate_integer("--max-steps", max_steps, 1)
    return int(get_evaluation_keywords(ProblemBatch.pack(problems), {})["max_episode_steps"])


def open_window(frame: Array) -> Window:
    """Open a window on `frame`. Raise without a display, where waiting for a key would hang."""
    import pygame

    window = Window(_FRAMES_PER_SECOND)
    window.show(frame)
    if pygame.display.get_init() and pygame.display.get_driver() == "offscreen":
        window.close()
        raise ValueError("there is no screen for a window; `show --out FILE.png` needs none")
    return window
