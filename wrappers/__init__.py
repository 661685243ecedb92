"""Curriculum wrappers and problem spaces. See `docs/curricula.md` for the user guide."""

from gym_atlas.wrappers.curricula.contextual.recording import ContextRecord, Recorder
from gym_atlas.wrappers.curriculum import (
    CurriculumWrapper,
    HindsightRelabel,
    LevelReplay,
    Mutation,
    VectorCurriculumWrapper,
)
from gym_atlas.wrappers.distributed.sharing import SharedCurriculum
from gym_atlas.wrappers.drivers.context_setter import ContextSetter
from gym_atlas.wrappers.mission.wrapper import Mission
from gym_atlas.wrappers.records import Draws, Episodes
from gym_atlas.wrappers.spaces import (
    AtlasSpace,
    ContextSpace,
    ProblemSpace,
    SamplerSpace,
    SeedSpace,
    TeamSpace,
)

__all__ = [
    "AtlasSpace",
    "ContextRecord",
    "ContextSetter",
    "ContextSpace",
    "CurriculumWrapper",
    "Draws",
    "Episodes",
    "HindsightRelabel",
    "LevelReplay",
    "Mission",
    "Mutation",
    "ProblemSpace",
    "Recorder",
    "SamplerSpace",
    "SeedSpace",
    "SharedCurriculum",
    "TeamSpace",
    "VectorCurriculumWrapper",
]
