"""The driver for `AtlasVectorEnv`."""

from typing import Any

from gym_atlas.engine.outcomes import measure_outcomes
from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula import Curriculum
from gym_atlas.wrappers.drivers.vector import VectorDriver
from gym_atlas.wrappers.spaces import AtlasSpace, SamplerSpace


class NativeDriver(VectorDriver):
    """Acts as the engine's problem source, so that problems are never unpacked."""

    def __init__(self, env: Any, curriculum: Curriculum) -> None:
        if not isinstance(curriculum.space, AtlasSpace | SamplerSpace):
            raise ValueError(
                f"the native vector plays an AtlasSpace, not a {type(curriculum.space).__name__}: "
                "use problems= for a fixed set, or gym.make_vec(..., vectorization_mode='sync')"
            )
        super().__init__(env, curriculum)
        self.core: AtlasVectorEnv = env.unwrapped

    def start_episodes(
        self, env_indices: Array, seed: Any, options: Any
    ) -> tuple[Any, dict[str, Any]]:
        return self.reset_with_curriculum(self.core.engine, seed, options)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        episode_infos = self.get_episode_infos()
        result = self._step(action) if self.is_training else self.env.step(action)
        result[-1].update(episode_infos)
        return result

    def recover_from_interrupt(self) -> None:
        self.core.on_episodes_end = None
        super().recover_from_interrupt()

    def end_episodes(self, env_indices: Array) -> None:
        self.tracker.end_episodes(
            env_indices, measure_outcomes(self.core.get_host_engine(), env_indices)
        )

    def _step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        tracker, engine, core = self.tracker, self.core.engine, self.core
        tracker.advance_step()
        # The hooks are installed for this call only, so the unwrapped environment is unaffected.
        try:
            self.replace_source(engine, self)
            core.on_episodes_end = self.end_episodes
            result: tuple[Any, Any, Any, Any, dict[str, Any]] = self.env.step(actions)
        except Exception:
            tracker.undo_advance_step()
            raise
        finally:
            self.restore_source()
            core.on_episodes_end = None
        self._filled_rows = None
        if tracker.records_steps:
            tracker.record_step(actions, result[1])
        tracker.flush_episodes()
        return result
