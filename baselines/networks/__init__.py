"""The agents' networks, one per module."""

from gym_atlas.baselines.networks.base import Agent, AgentConfig
from gym_atlas.baselines.networks.paper import PaperAgent
from gym_atlas.baselines.networks.reference import ReferenceAgent
from gym_atlas.levels.defaults import DEFAULT_VIEW_SIZE


def make_agent(config: AgentConfig, view_size: int = DEFAULT_VIEW_SIZE) -> Agent:
    """Create the network that `config.network` names, with random weights."""
    return (PaperAgent if config.network == "paper" else ReferenceAgent)(config, view_size)
