"""Progress reporting for a training run: the progress bar, the logs and the evaluations."""

from pathlib import Path

from tqdm import tqdm

from gym_atlas import load_problems, save_problems
from gym_atlas.baselines.actor import Policy
from gym_atlas.baselines.evaluation import evaluate, get_evaluation_keywords
from gym_atlas.baselines.training.logs import (
    EVALUATIONS_FILE,
    PROGRESS_FILE,
    SAMPLES_DIRECTORY,
    MetricsLogger,
)
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.problems.batch import ProblemBatch

_SAMPLE_PROBLEM_COUNT = 4
_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class TrainingMonitor:
    """Logs each training iteration, runs the periodic evaluations and updates the progress bar."""

    def __init__(self, trainer: Trainer, run_directory: Path) -> None:
        self.trainer, self.run_directory = trainer, run_directory
        self._problems, self._solve_rate_text = load_problems(trainer.config.evaluate_on), "?"
        defaults = get_evaluation_keywords(ProblemBatch.pack(self._problems), {})
        training_limit = trainer.config.get_env_keywords()["max_episode_steps"] or 0
        self._keywords = {
            "view_size": trainer.agent.view_size,
            "max_episode_steps": max(defaults["max_episode_steps"], training_limit),
        }
        self._logger = MetricsLogger(run_directory, trainer.steps)
        tqdm.write(f"Training in {run_directory}")
        self._bar = tqdm(total=1, initial=min(trainer.progress, 1), bar_format=_BAR_FORMAT)

    def record_iteration(self, row: dict[str, float], should_evaluate: bool) -> None:
        """Log the metrics of one iteration, and evaluate the agent if `should_evaluate`."""
        trainer, bar = self.trainer, self._bar
        self._logger.write_row(PROGRESS_FILE, row)
        if should_evaluate:
            self._run_evaluation()
        bar.set_postfix_str(
            f"{trainer.steps / 1e6:.1f}M steps, solve rate {self._solve_rate_text}", False
        )
        bar.update(min(trainer.progress, 1) - bar.n)

    def close(self) -> None:
        """Close the progress bar."""
        self._bar.close()

    def _run_evaluation(self) -> None:
        trainer, envs = self.trainer, self.trainer.envs
        policy = Policy(trainer.agent, trainer.config.seed)
        solve_rate = evaluate(policy, self._problems, 1, cvar=None, **self._keywords).mean
        row = {"steps": trainer.steps, "seconds": trainer.seconds, "solve_rate": solve_rate}
        stats = {f"curriculum/{key}": value for key, value in envs.stats().items()}
        samples = envs.unwrapped.problems[:_SAMPLE_PROBLEM_COUNT]
        save_problems(samples, self.run_directory / SAMPLES_DIRECTORY / f"{trainer.steps}.npz")
        # Written last, because a report opens the samples file of every logged row.
        self._logger.write_row(EVALUATIONS_FILE, row | stats)
        self._solve_rate_text = f"{solve_rate:.2f}"
