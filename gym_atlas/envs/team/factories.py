"""Factory functions for the PettingZoo environments. PettingZoo is imported lazily."""

from typing import TYPE_CHECKING, Any

from gym_atlas.utils.extras import require_extra

if TYPE_CHECKING:
    from gym_atlas.envs.team.parallel import AtlasParallelEnv


def parallel_env(num_agents: int = 2, **keywords: Any) -> "AtlasParallelEnv":
    """Create a PettingZoo `ParallelEnv` whose agents share a level, a task and a reward.

    >>> env = parallel_env(num_agents=2, rooms=1)
    >>> observations, infos = env.reset(seed=0)
    >>> env.step({"agent_0": 2, "agent_1": 0})[1]
    {'agent_0': 0.0, 'agent_1': 0.0}

    Args:
        num_agents: The number of agents, which are named `agent_0`, `agent_1` and so on.
        **keywords: The keywords of `gym.make`: `max_episode_steps` and the fields of `EnvConfig`.

    Returns:
        An `AtlasParallelEnv`.

    Raises:
        ValueError: If a keyword is invalid, or the levels have too few free cells for the team.
    """
    require_extra("pettingzoo")
    from gym_atlas.envs.team.parallel import AtlasParallelEnv

    return AtlasParallelEnv(num_agents, **keywords)


def aec_env(num_agents: int = 2, **keywords: Any) -> Any:
    """Create the same environment as `parallel_env`, with PettingZoo's turn-based AEC API.

    Args:
        num_agents: The number of agents.
        **keywords: As for `parallel_env`.

    Returns:
        An `AtlasAECEnv` inside PettingZoo's `OrderEnforcingWrapper`.
    """
    env = parallel_env(num_agents, **keywords)
    from pettingzoo.utils import OrderEnforcingWrapper  # type: ignore[import-untyped]

    from gym_atlas.envs.team.parallel import AtlasAECEnv

    return OrderEnforcingWrapper(AtlasAECEnv(env))
