"""A team's `observation="features"`: single-agent features, then flags for visible teammates."""

from gym_atlas.engine.state import StepOutputs
from gym_atlas.engine.team import CARRIED_COLOUR, CARRIED_TYPE, RELATIVE_DIRECTION
from gym_atlas.envs.features import CELL_FEATURES, FeatureScratch, write_features
from gym_atlas.levels.tiles import DECODING, MOVABLES, UNSEEN
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, device, kernel

TEAMMATE_FEATURES = (
    "faces as the agent does",
    "faces right",
    "faces the other way",
    "faces left",
    "carries something",
    "carries what the task wants carried",
)
_NUM_FLAGS = len(TEAMMATE_FEATURES)
_CARRIES, _CARRIES_TARGET = _NUM_FLAGS - 2, _NUM_FLAGS - 1
_TO_CARRY = CELL_FEATURES.index("to carry")


@kernel
def write_team_features(
    out: StepOutputs,
    teammate_views: Array,
    single_agent_size: int,
    scratch: FeatureScratch,
    features: Array,
) -> None:
    """Fill one row per agent: `single_agent_size` features, then any teammate flags."""
    for agent in range(len(features)):
        agent_slice, row = slice(agent, agent + 1), features[agent]
        reward_machine = (
            out.rm_edges[agent_slice],
            out.rm_literals[agent_slice],
            out.rm_state[agent_slice],
        )
        single_agent_features = row[:single_agent_size].reshape(1, -1)
        write_features(
            out.direction[agent_slice],
            out.image[agent_slice],
            *reward_machine,
            scratch,
            single_agent_features,
        )
        _write_teammate_flags(
            teammate_views[agent], scratch.channels[_TO_CARRY], row[single_agent_size:]
        )


@device
def _write_teammate_flags(teammate_views: Array, target_tiles: int, features: Array) -> None:
    features[:] = 0
    for cell in range(len(features) // _NUM_FLAGS):
        teammate, flags = (
            teammate_views[divmod(cell, len(teammate_views))],
            features[cell * _NUM_FLAGS :],
        )
        carried_tile = DECODING[teammate[CARRIED_TYPE], teammate[CARRIED_COLOUR], 0]
        if carried_tile != UNSEEN:
            flags[teammate[RELATIVE_DIRECTION]] = 1
            flags[_CARRIES], flags[_CARRIES_TARGET] = (
                has_bit(MOVABLES, carried_tile),
                has_bit(target_tiles, carried_tile),
            )
