"""Training on the target itself: the baseline that papers on contexts call DEFAULT."""

from gym_atlas.utils import validation
from gym_atlas.wrappers.curricula.contextual.base import ContextCurriculum
from gym_atlas.wrappers.curricula.randomisation import DomainRandomisation
from gym_atlas.wrappers.records import Draws


class TargetSampling(DomainRandomisation, ContextCurriculum):
    """Samples every context from the space's `target`, truncated to the box.

    It takes the same arguments as `ContextCurriculum`.
    """

    method = "target sampling"

    def sample(self, n: int) -> Draws:
        space = self.space
        return space.draws_of(
            space.sample_inside(space.target, validation.validate_integer("n", n, 0), self.rng)
        )
