"""Self-paced deep reinforcement learning."""

from numpy.typing import ArrayLike

from gym_atlas.wrappers.curricula.contextual.self_paced.pacing import SelfPacedConfig
from gym_atlas.wrappers.curricula.contextual.self_paced.parametric import ParametricCurriculum
from gym_atlas.wrappers.spaces import ProblemSpace


class SPDL(ParametricCurriculum):
    """Moves a context distribution from the space's `initial` to its `target` as returns allow.

    Until the mean return first reaches `threshold`, each round maximises the expected return.
    Afterwards, each round moves toward the target, subject to a mean return of `threshold`.

    Args:
        space: The context space. If None, the wrapper binds its environment's.
        threshold: The mean return to maintain. Start midway between the lowest and the highest.
        family: "cauchy", or "gaussian" for SPDL-N.
        episodes: The number of episodes per round.
        window: A round with fewer episodes than this is padded with the latest earlier episodes.
        cautious: Whether to move toward higher returns whenever the mean is below `threshold`,
            but only for a statistically significant gain. The paper uses False, and no window.
        max_divergence: The limit on KL(old ‖ new) per round.
        min_scale, max_scale: Limits on the diagonal of the scale factor: a number, or one per
            axis. They default to 1% and 100% of the axis, widened as far as the target needs.
        discount: The discount factor of the returns.
        seed: The seed for sampling.

    Raises:
        ValueError: If a setting is invalid, or `initial` or `target` lies outside the box.
        ImportError: If the `contexts` extra is not installed.
    """

    method = "SPDL"

    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        threshold: float,
        family: str = "cauchy",
        episodes: int = 30,
        window: int = 60,
        cautious: bool = True,
        max_divergence: float = 0.25,
        min_scale: ArrayLike | None = None,
        max_scale: ArrayLike | None = None,
        discount: float = 1.0,
        seed: int | None = None,
    ) -> None:
        self_paced_config = SelfPacedConfig(
            threshold, max_divergence, min_scale, max_scale, window, cautious
        )
        super().__init__(
            space,
            self_paced_config,
            None,
            family=family,
            episodes=episodes,
            discount=discount,
            seed=seed,
        )
