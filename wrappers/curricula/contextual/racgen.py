"""Risk-aware curriculum generation (Koprulu, Simão, Jansen and Topcu, 2023)."""

from numpy.typing import ArrayLike

from gym_atlas.wrappers.curricula.contextual.self_paced.cross_entropy import CrossEntropyConfig
from gym_atlas.wrappers.curricula.contextual.self_paced.pacing import SelfPacedConfig
from gym_atlas.wrappers.curricula.contextual.self_paced.parametric import ParametricCurriculum
from gym_atlas.wrappers.spaces import ProblemSpace


class RACGEN(ParametricCurriculum):
    """`SPDL`, with extra episodes from an auxiliary distribution fitted to the lowest returns.

    Args:
        space: The context space. If None, the wrapper binds its environment's.
        threshold, window, cautious, max_divergence, min_scale, max_scale: As for `SPDL`.
        family: The family of both distributions: "cauchy", or "gaussian" for RACGEN-N.
        episodes: The number of episodes per round from the primary distribution.
        auxiliary_episodes: The number of episodes per round from the auxiliary distribution.
        risk: The fraction of the primary distribution, with the lowest returns, that the
            auxiliary distribution targets.
        initial_risk: The value of that fraction in the first round.
        risk_rounds: The number of rounds over which it decays linearly to `risk`.
        elite_share: The minimum fraction of a round's episodes in the auxiliary fit.
        discount: The discount factor of the returns.
        seed: The seed for sampling.

    Raises:
        ValueError: If a setting is invalid, or `initial` or `target` lies outside the box.
        ImportError: If the `contexts` extra is not installed.
    """

    method = "RACGEN"

    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        threshold: float,
        family: str = "cauchy",
        episodes: int = 10,
        auxiliary_episodes: int = 20,
        window: int = 60,
        cautious: bool = True,
        max_divergence: float = 0.25,
        min_scale: ArrayLike | None = None,
        max_scale: ArrayLike | None = None,
        risk: float = 0.2,
        initial_risk: float = 1.0,
        risk_rounds: int = 20,
        elite_share: float = 0.5,
        discount: float = 1.0,
        seed: int | None = None,
    ) -> None:
        self_paced_config = SelfPacedConfig(
            threshold, max_divergence, min_scale, max_scale, window, cautious
        )
        cross_entropy_config = CrossEntropyConfig(
            auxiliary_episodes, risk, initial_risk, risk_rounds, elite_share
        )
        super().__init__(
            space,
            self_paced_config,
            cross_entropy_config,
            family=family,
            episodes=episodes,
            discount=discount,
            seed=seed,
        )
