"""The PPO agent as a learner for a `TaskSequencer`."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from gym_atlas import Problem, save_problems
from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.networks.base import Agent
from gym_atlas.baselines.ppo.update import PPOConfig
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.envs.config import find_unused_keywords
from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.sequencing.sequencer import Samples, Verdict

SMALL_ROUNDS = TrainConfig(
    envs=128, ppo=PPOConfig(minibatches=4, entropy_weight=0.1, annealed_share=0)
)
"""Small rollouts and a constant learning rate, for budgets of some ten thousand steps.

With a lower entropy weight, a policy that gets no reward drifts until one action almost vanishes.
"""

_MAX_SAMPLES = 512


class PPOLearner:
    """Trains on one `Problem` at a time. The weights carry over, and the optimiser is reset.

    Args:
        config: The training settings. Its budget, curriculum and problems are ignored. Its seed
            determines all randomness.
        agent: The initial network, which is copied. By default, a new network.
        success: The solve rate at which a problem counts as solved, and training on it stops.
        episodes: The number of episodes per evaluation, and for the samples after training.

    Raises:
        ValueError: If `config` is not a `TrainConfig`, or another argument is out of range.
    """

    def __init__(
        self,
        config: TrainConfig = SMALL_ROUNDS,
        agent: Agent | None = None,
        *,
        success: float = 0.9,
        episodes: int = 32,
    ) -> None:
        if not isinstance(config, TrainConfig):
            raise ValueError(f"config must be a TrainConfig, got {config!r}")
        self.config = replace(config.resolve_aliases(), curriculum="none", curriculum_settings={})
        self.success = validation.validate_number("success", success, 0, 1)
        self.episodes = validation.validate_integer("episodes", episodes, 1)
        self._settings = {"end_on_dead_state": True} | self.config.settings("env_settings")
        self._settings.pop("problems", None)
        self._rng = np.random.default_rng(config.seed)
        self.agent: Agent = Trainer(self.config).agent if agent is None else copy.deepcopy(agent)
        if agent is not None:
            self.config = replace(self.config, agent=agent.config)

    def copy(self) -> Self:
        """Return an independent copy, including the weights and the random state."""
        return copy.deepcopy(self)

    def train(self, task: Problem, steps: int) -> Samples:
        """Train on `task` in whole iterations until it is solved or `steps` is reached.

        Args:
            task: The problem to train on.
            steps: The step budget, which is rounded up to whole iterations.

        Returns:
            Samples from `episodes` further episodes. Their step count includes those episodes.
        """
        trainer, solve_rates = self._create_trainer(task, steps), [0.0]
        # Successes end sooner than failures do, so the rate has to hold for a whole step limit.
        required_iterations = -(-self.config.max_episode_steps // self.config.rollout_steps) + 1
        while trainer.steps < steps and not all(
            solve_rate >= self.success for solve_rate in solve_rates[-required_iterations:]
        ):
            solve_rates.append(trainer.run_iteration()["success"])
        self.agent = trainer.agent

        observations, actions, lengths, _ = self._run_episodes(task)
        sample_indices = self._rng.permutation(lengths.sum())[:_MAX_SAMPLES]
        observations = {key: rows[sample_indices] for key, rows in observations.items()}
        views = np.column_stack(
            [observations["image"].reshape(len(sample_indices), -1), observations["direction"]]
        )
        step_count = trainer.steps + actions.size
        step_limit = trainer.envs.unwrapped.engine.rules.max_steps
        return Samples(step_count, views, observations, None, actions, lengths, step_limit)

    def act(self, samples: Samples) -> Array:
        """Return an action for each sample, treated as the first observation of an episode.

        All copies of a learner sample with the same seed.

        Args:
            samples: A result of `train`.

        Returns:
            An integer array with one action per sample.
        """
        is_first = np.ones(len(samples.states), np.bool_)
        return np.asarray(Policy(self.agent, self.config.seed)(samples.observations, is_first))

    def evaluate(self, task: Problem) -> Verdict:
        """Run `episodes` episodes, without training.

        Args:
            task: The problem to evaluate on.

        Returns:
            A `Verdict` whose score is the solve rate. It is solved if that is at least `success`.
        """
        _, actions, _, solve_rate = self._run_episodes(task)
        return Verdict(solve_rate >= self.success, solve_rate, actions.size)

    def _create_trainer(self, task: Problem, steps: int) -> Trainer:
        with TemporaryDirectory() as directory:  # a config can refer to problems only by path
            path = Path(directory, "task.npz")
            save_problems([task], path)
            settings = self._settings | {"problems": str(path)}
            config = replace(
                self.config, seed=self._sample_seed(), steps=steps, env_settings=settings
            )
            trainer = Trainer(config)
        trainer.agent.load_state_dict(self.agent.state_dict())
        return trainer

    def _run_episodes(self, task: Problem) -> tuple[Mapping[str, Array], Array, Array, float]:
        """Return the steps' observations, the episodes' actions and lengths, and the solve rate.

        Finished sub-environments are stepped until the last one ends, and those actions count.
        """
        keywords = self.config.get_env_keywords()
        keywords.update(problems=[task], device="cpu")
        for name in (*find_unused_keywords(keywords), "exchange_every"):
            keywords.pop(name, None)
        envs, policy = (
            AtlasVectorEnv(self.episodes, **keywords),
            Policy(self.agent, self._sample_seed()),
        )
        observations, _ = envs.reset(seed=0)
        is_active, lengths = np.ones(self.episodes, np.bool_), np.zeros(self.episodes, np.int64)
        step_observations, actions, success_count = [], [], 0
        while is_active.any():
            step_observations.append({key: rows[is_active] for key, rows in observations.items()})
            actions.append(policy(observations, lengths == 0))
            observations, _, terminated, truncated, infos = envs.step(actions[-1])
            lengths += is_active
            success_count += int((infos["is_success"] & is_active).sum())
            is_active &= ~(terminated | truncated)
        all_observations = {
            key: np.concatenate([step[key] for step in step_observations]) for key in observations
        }
        return all_observations, np.stack(actions, axis=1), lengths, success_count / self.episodes

    def _sample_seed(self) -> int:
        return int(self._rng.integers(2**30))
