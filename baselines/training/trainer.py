"""`Trainer`: the complete state of a training run, and one iteration of rollout and update."""

import math
import time
from dataclasses import replace

import numpy as np
import torch

from gym_atlas.baselines.actor import Actor
from gym_atlas.baselines.checkpoints import restore_weights, to_arrays, to_tensors, validate_device
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.networks import make_agent
from gym_atlas.baselines.ppo import distributed
from gym_atlas.baselines.ppo.rollouts import RolloutCollector
from gym_atlas.baselines.ppo.update import PPO
from gym_atlas.storage.states import State
from gym_atlas.utils import validation
from gym_atlas.wrappers.curricula import DRED
from gym_atlas.wrappers.drivers import run_state

_ITERATIONS_PER_EXCHANGE = 16
_MAX_RUN_STEPS = 2**62
_WARM_UP_EPISODES, _MAX_WARM_UP_STEPS = 8, 2048  # per sub-environment


class Trainer:
    """An agent with its PPO optimiser and its vector environment.

    Attributes:
        steps: The environment steps taken so far, over all ranks.
        seconds: The training time so far.
    """

    def __init__(self, config: TrainConfig) -> None:
        distributed.init_process_group(config.device)
        self.config, self.envs = config, config.make_envs()
        if config.threads is not None:
            torch.set_num_threads(config.threads)
        with torch.random.fork_rng([]):
            torch.manual_seed(config.seed)
            self.agent = make_agent(config.agent, self.envs.unwrapped.config.view_size)
        self.agent.to(validate_device(config.device))
        self.ppo = PPO(self.agent, config.ppo, config.seed)
        # A vector environment uses one consecutive seed per sub-environment.
        seed = config.seed + distributed.get_rank() * config.envs
        actor = Actor(self.agent, config.envs, seed, self.envs.unwrapped.gpu)
        self.collector = RolloutCollector(self.envs, actor, seed)
        self.steps, self.seconds = 0, 0.0
        self._is_mid_iteration = False

    @property
    def progress(self) -> float:
        """The fraction of the step or time budget that has been used."""
        config = self.config
        return self.steps / config.steps if config.steps else self.seconds / 60 / config.minutes

    def run_iteration(self) -> dict[str, float]:
        """Collect a rollout, train on it, and return the iteration's metrics over all ranks."""
        self._check_iteration_completed()
        self._is_mid_iteration = True
        self._set_curriculum_steps()
        start_time, env_seconds = time.perf_counter(), self.collector.seconds_in_envs
        rollout = self.collector.collect_rollout(self.config.rollout_steps)
        report_start_time, steps = (
            time.perf_counter(),
            rollout.actions.numel() * distributed.get_world_size(),
        )
        self.envs.report_values(rollout.values[:-1].numpy(force=True))
        if self.steps // steps % _ITERATIONS_PER_EXCHANGE == 0:
            distributed.exchange_problems(self.envs.curriculum)
        env_seconds = (
            self.collector.seconds_in_envs - env_seconds + time.perf_counter() - report_start_time
        )
        losses = self.ppo.update(rollout, 1 - self.progress)

        counts = int(rollout.ended.sum()), int(rollout.succeeded.sum())
        rank_metrics = time.perf_counter() - start_time, env_seconds, *counts, *losses.values()
        seconds, env_seconds, ended, succeeded, *mean_losses = np.mean(
            distributed.gather_objects(rank_metrics), 0
        ).tolist()
        self.steps += steps
        self.seconds += seconds
        self._is_mid_iteration = False
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "steps_per_second": steps / seconds,
            "share_in_envs": env_seconds / seconds,
            "episodes": round(ended * distributed.get_world_size()),
            "success": succeeded / ended if ended else np.nan,
        } | dict(zip(losses, mean_losses, strict=True))

    def _check_iteration_completed(self) -> None:
        if self._is_mid_iteration:
            raise RuntimeError(
                "run_iteration() was interrupted, so the agent, the optimiser and the environments "
                "are inconsistent: restore the trainer from an earlier state"
            )

    def _set_curriculum_steps(self) -> None:
        """Set DRED's `steps` to the expected run length, unless `curriculum_settings` has it."""
        config, curriculum = self.config, self.envs.curriculum
        if isinstance(curriculum, DRED) and "steps" not in config.settings("curriculum_settings"):
            expected_steps = config.steps or (
                self.steps / self.progress if self.steps else math.inf
            )
            curriculum.steps = math.ceil(
                min(expected_steps / distributed.get_world_size(), _MAX_RUN_STEPS)
            )

    def state(self) -> State:
        """Return a checkpoint: the shared state, rank 0's state, and `other_ranks`."""
        self._check_iteration_completed()
        first_rank_state, *other_rank_states = distributed.gather_objects(
            {
                "envs": run_state.get_run_state(self.envs.driver),
                "ppo": to_arrays(self.ppo.state()),
                "collector": to_arrays(self.collector.state()),
            }
        )
        return first_rank_state | {
            "other_ranks": dict(enumerate(other_rank_states, 1)),
            "config": self.config.to_json(),
            "steps": self.steps,
            "seconds": self.seconds,
            "agent": to_arrays(self.agent.state_dict()),
        }

    @classmethod
    def restored(
        cls, state: State, threads: int | None = None, config_class: type[TrainConfig] = TrainConfig
    ) -> "Trainer":
        """Create a trainer from the output of `state`. See `resume` for the other arguments."""
        config = config_class.from_json(str(state["config"]))
        config = _keep_shaping_discount(config, state)
        trainer = cls(config if threads is None else replace(config, threads=threads))
        rank_states = {"0": state} | state.get("other_ranks", {})
        if len(rank_states) != distributed.get_world_size():
            raise ValueError(
                f"this run has {len(rank_states)} ranks: "
                f"start it with {distributed.format_launch_command(len(rank_states))} train"
            )
        rank_state = rank_states[str(distributed.get_rank())]
        steps, seconds = (np.asarray(state[name]).tolist() for name in ("steps", "seconds"))
        trainer.steps = validation.validate_integer("steps", steps, 0, _MAX_RUN_STEPS)
        trainer.seconds = validation.validate_number("seconds", seconds, 0)
        run_state.restore_run_state(trainer.envs.driver, rank_state["envs"])
        restore_weights(trainer.agent, state["agent"])
        trainer.ppo.restore(to_tensors(rank_state["ppo"]))
        trainer.collector.restore(to_tensors(rank_state["collector"]))
        return trainer


def _keep_shaping_discount(config: TrainConfig, state: State) -> TrainConfig:
    """Return `config` with the saved shaping discount, which in an older run is not PPO's."""
    saved = float(state["envs"]["engine"]["rules"]["discount"])
    if config.get_env_keywords().get("shaping_discount", saved) == saved:
        return config
    keywords = config.settings("env_settings") | {"shaping_discount": saved}
    return replace(config, env_settings=keywords)


def compile_kernels(config: TrainConfig) -> None:
    """Run a few hundred episodes, so that kernel compilation is not counted as training time."""
    envs = replace(config, envs=64).make_envs()
    envs.reset(seed=0)
    envs.action_space.seed(0)
    step_limit = int(envs.unwrapped.engine.rules.max_steps)
    for _ in range(min(_WARM_UP_EPISODES * step_limit, _MAX_WARM_UP_STEPS)):
        envs.step(envs.action_space.sample())
        envs.report_values(torch.zeros(envs.num_envs))
