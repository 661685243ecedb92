"""The cross-entropy method on the target: the RACGEN paper's DEFAULT-CEM."""

from gym_atlas.wrappers.curricula.contextual.self_paced.cross_entropy import CrossEntropyConfig
from gym_atlas.wrappers.curricula.contextual.self_paced.parametric import ParametricCurriculum
from gym_atlas.wrappers.spaces import ProblemSpace


class CEM(ParametricCurriculum):
    """`RACGEN` with the space's `target` as a fixed primary distribution.

    Args:
        space: The context space. If None, the wrapper binds its environment's.
        family: The family of the auxiliary distribution: "cauchy" or "gaussian".
        episodes, auxiliary_episodes, risk, initial_risk, risk_rounds, elite_share: As for `RACGEN`.
        discount: The discount factor of the returns.
        seed: The seed for sampling.

    Raises:
        ValueError: If a setting is invalid.
    """

    method = "CEM"

    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        family: str = "cauchy",
        episodes: int = 10,
        auxiliary_episodes: int = 20,
        risk: float = 0.2,
        initial_risk: float = 1.0,
        risk_rounds: int = 20,
        elite_share: float = 0.5,
        discount: float = 1.0,
        seed: int | None = None,
    ) -> None:
        cross_entropy_config = CrossEntropyConfig(
            auxiliary_episodes, risk, initial_risk, risk_rounds, elite_share
        )
        super().__init__(
            space,
            None,
            cross_entropy_config,
            family=family,
            episodes=episodes,
            discount=discount,
            seed=seed,
        )
