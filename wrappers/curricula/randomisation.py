"""Domain randomisation: the non-adaptive baseline."""

from gym_atlas.storage.states import State
from gym_atlas.utils import validation
from gym_atlas.wrappers.curricula.base import Curriculum
from gym_atlas.wrappers.records import Draws, Episodes


class DomainRandomisation(Curriculum):
    """Samples a new problem for every episode.

    It has no settings, so it needs no `paper` preset.

    Args:
        space: The problem space. If None, the wrapper binds its environment's.
        seed: The seed for sampling.
    """

    method = "domain randomisation"
    _episode_count = 0

    def sample(self, n: int) -> Draws:
        return self.space.draw(validation.validate_integer("n", n, 0), self.rng)

    def update(self, episodes: Episodes) -> None:
        self._episode_count += episodes.draws.size

    def stats(self) -> dict[str, float]:
        return {"episodes": self._episode_count}

    def state(self) -> State:
        return super().state() | {"episodes": self._episode_count}

    def restore(self, state: State) -> None:
        episodes = int(state["episodes"])
        super().restore(state)
        self._episode_count = episodes
