"""The `Problem` type."""

from dataclasses import dataclass

from gym_atlas.levels.level import Level
from gym_atlas.tasks.reward_machine import RewardMachine


@dataclass(frozen=True)
class Problem:
    """The specification of an episode: a level and a task. Immutable, comparable and hashable.

    Args:
        level: The grid and the agent's initial state.
        task: The reward machine that defines the rewards and success.

    Raises:
        ValueError: If an argument has the wrong type.
    """

    level: Level
    task: RewardMachine

    def __post_init__(self) -> None:
        if not isinstance(self.level, Level):
            raise ValueError(f"level must be a Level, got {self.level!r}")
        if not isinstance(self.task, RewardMachine):
            raise ValueError(f"task must be a RewardMachine, got {self.task!r}")

    def __deepcopy__(self, memo: object) -> "Problem":
        # Gymnasium copies an environment's keywords several times, problems included.
        return self

    def __str__(self) -> str:
        return f"{self.level}\n{self.task}"
