"""Helpers for the Stable-Baselines3 experiments: a CPU time budget, and a result file per run."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure


class CpuTimeBudget(BaseCallback):
    """Stops training after `minutes` of CPU time, so that system load cannot affect results."""

    def __init__(self, minutes):
        super().__init__()
        self.seconds, self.start = 60 * minutes, None

    def get_remaining_fraction(self):
        """Return the fraction of the budget that remains."""
        if self.start is None:
            return 1.0
        return max(1 - (time.process_time() - self.start) / self.seconds, 0.0)

    def create_linear_schedule(self, initial_rate):
        """Return a schedule that decays from `initial_rate` to 0 over the budget."""
        return lambda _: initial_rate * self.get_remaining_fraction()

    def train_model(self, model, log_directory, **keywords):
        """Train `model` until the budget is exhausted, with CSV logs in `log_directory`."""
        model.set_logger(configure(str(log_directory), ["csv"]))
        model.learn(2**62, callback=self, **keywords)
        model.logger.close()

    def _on_step(self):
        if self.start is None:  # after the first step, which may compile
            self.start = time.process_time()
        return self.get_remaining_fraction() > 0


def main(train_and_evaluate, conditions, seeds, minutes):
    """Execute each requested run that has no result yet, and print all the results.

    The command line has an output directory, and optionally runs such as `none-0`.
    `train_and_evaluate(condition, seed, budget, log_directory)` returns a dict of metrics.
    """
    torch.set_num_threads(1)
    output_directory, *names = sys.argv[1:]
    for name in names or [f"{condition}-{seed}" for seed in seeds for condition in conditions]:
        (condition, seed), file = name.rsplit("-", 1), Path(output_directory, name, "result.json")
        if not file.exists():
            file.write_text(
                json.dumps(
                    train_and_evaluate(
                        conditions[condition], int(seed), CpuTimeBudget(minutes), file.parent
                    )
                )
            )

    for condition in conditions:
        files = sorted(Path(output_directory).glob(f"{condition}-*/result.json"))
        results = [json.loads(file.read_text()) for file in files]
        for key in results[0] if results else ():
            values = [result[key] for result in results]
            print(f"{condition:12} {key:16}", *(np.round(value, 3) for value in values))
