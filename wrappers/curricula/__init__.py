"""Curriculum methods, one per module. See `docs/curricula.md` for the manual."""

from gym_atlas.wrappers.curricula.base import Curriculum
from gym_atlas.wrappers.curricula.contextual.alp_gmm import ALPGMM
from gym_atlas.wrappers.curricula.contextual.base import ContextCurriculum
from gym_atlas.wrappers.curricula.contextual.cem import CEM
from gym_atlas.wrappers.curricula.contextual.currot import CURROT
from gym_atlas.wrappers.curricula.contextual.exploration.rollouts import Rollout
from gym_atlas.wrappers.curricula.contextual.goal_gan import GoalGAN
from gym_atlas.wrappers.curricula.contextual.racgen import RACGEN
from gym_atlas.wrappers.curricula.contextual.spdl import SPDL
from gym_atlas.wrappers.curricula.contextual.target import TargetSampling
from gym_atlas.wrappers.curricula.contextual.vds import VDS
from gym_atlas.wrappers.curricula.level_replay.accel import ACCEL
from gym_atlas.wrappers.curricula.level_replay.dred import DRED
from gym_atlas.wrappers.curricula.level_replay.plr import PLR
from gym_atlas.wrappers.curricula.level_replay.settings import ReplaySettings
from gym_atlas.wrappers.curricula.level_replay.sfl import SFL
from gym_atlas.wrappers.curricula.level_replay.vae.level_vae import LevelVAE
from gym_atlas.wrappers.curricula.randomisation import DomainRandomisation
from gym_atlas.wrappers.curricula.sequencing.sequencer import (
    Learner,
    Samples,
    Sequencing,
    TaskSequencer,
    Verdict,
)
from gym_atlas.wrappers.curricula.sequencing.sources import AtlasSources, KeyLockSources
from gym_atlas.wrappers.curricula.sequencing.staged import Stage, Staged

__all__ = [
    "ACCEL",
    "ALPGMM",
    "CEM",
    "CURROT",
    "DRED",
    "PLR",
    "RACGEN",
    "SFL",
    "SPDL",
    "VDS",
    "AtlasSources",
    "ContextCurriculum",
    "Curriculum",
    "DomainRandomisation",
    "GoalGAN",
    "KeyLockSources",
    "Learner",
    "LevelVAE",
    "ReplaySettings",
    "Rollout",
    "Samples",
    "Sequencing",
    "Stage",
    "Staged",
    "TargetSampling",
    "TaskSequencer",
    "Verdict",
]
