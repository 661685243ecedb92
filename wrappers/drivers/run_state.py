"""Saves and restores a run: the curriculum, the episode tracker and the episodes in progress."""

import gymnasium as gym
import numpy as np

from gym_atlas.engine.engine import Engine
from gym_atlas.engine.outcomes import get_engine_state, measure_outcomes, restore_engine
from gym_atlas.envs.single import AtlasEnv
from gym_atlas.storage.states import State
from gym_atlas.wrappers.drivers import Driver
from gym_atlas.wrappers.drivers.episode_tracker import EpisodeTracker
from gym_atlas.wrappers.inspection import iterate_wrappers

KIND, VERSION = "curriculum run", 1


def require_engine(driver: Driver) -> Engine:
    """Return the driver's engine, or raise ValueError if the environment cannot be saved."""
    if driver.engine is None:
        raise ValueError(
            "only the episodes of ATLAS environments, single or in the native vector, can be "
            "saved: use env.curriculum.save and env.curriculum.load"
        )
    return driver.engine


def get_run_state(driver: Driver) -> State:
    """Return the state of a run. Raise RuntimeError if it could not be restored."""
    require_engine(driver)
    driver.env.unwrapped._check_reset()
    driver.exchange()
    engine, tracker = driver.get_host_engine(), driver.tracker
    episodes = {"ledger": tracker.state(), "engine": get_engine_state(engine)}
    try:
        _restore_tracker(driver, episodes["ledger"])
        restore_engine(engine, episodes["engine"])
    except ValueError as error:
        raise RuntimeError(
            f"an interrupted call left the episodes in progress invalid ({error}): call reset "
            "before save, or save the curriculum alone with env.curriculum.save"
        ) from error
    return {"curriculum": tracker.curriculum.get_validated_state(), **episodes}


def _restore_tracker(driver: Driver, saved: State) -> EpisodeTracker:
    tracker = EpisodeTracker(
        driver.tracker.curriculum, driver.size, driver.action_space, driver.step_limits
    )
    tracker.restore(saved)
    return tracker


def restore_run_state(driver: Driver, saved: State) -> None:
    """Restore the result of `get_run_state`. An invalid state changes nothing."""
    require_engine(driver)
    curriculum, engine = driver.tracker.curriculum, driver.get_host_engine()
    restored_engine = restore_engine(engine, saved["engine"])
    tracker = _restore_tracker(driver, saved["ledger"])
    curriculum.load_state(saved["curriculum"])

    for destination, source in zip(
        (*engine.problems, *engine.env_states, engine.streams),
        (*restored_engine.problems, *restored_engine.env_states, restored_engine.streams),
        strict=True,
    ):
        destination[:] = source
    driver.tracker = tracker

    base_env, steps = driver.env.unwrapped, engine.env_states.status["steps"]
    base_env._has_reset = True
    if isinstance(base_env, AtlasEnv):
        engine.write_outputs(base_env._out)
        for wrapper in iterate_wrappers(driver.env):
            if isinstance(wrapper, gym.wrappers.TimeLimit):
                wrapper._elapsed_steps = steps.item()
    else:
        terminated = measure_outcomes(engine, engine.env_indices)[-1].astype(np.bool_) & (steps > 0)
        base_env._ended = np.flatnonzero(terminated | (steps >= engine.rules.max_steps))
    driver.resume_from_engine(engine)
