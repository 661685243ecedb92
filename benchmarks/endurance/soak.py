"""Check memory growth and counters of each curriculum wrapper over up to a billion steps.

    python benchmarks/endurance/soak.py                       # every case: about 15 minutes
    python benchmarks/endurance/soak.py Mutation --steps 1e8

Each case runs in a separate process. The exit status is 1 if any case fails. Requires Linux.
"""

import argparse
import mmap
import multiprocessing
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from gym_atlas.wrappers import (
    CurriculumWrapper,
    HindsightRelabel,
    LevelReplay,
    Mutation,
    Recorder,
    curricula,
)
from gym_atlas.wrappers.drivers.episode_tracker import MAX_UNREPORTED_STEPS

NUM_ENVS, ROLLOUT_STEPS, NUM_MEASUREMENTS = 4096, 32, 10
ACTION_ROWS = 1009  # a prime, so that episodes do not repeat each other's actions
MAX_GROWTH = 0.05  # of resident memory, in the second half of a run


class Case(NamedTuple):
    """A wrapper to test, its step count and environment, and whether values are reported to it."""

    wrap: Callable
    steps: float = 1e9
    env: str = "Atlas-MultiRoom-v0"
    reports_values: bool = False


def wrap_with_value_score(envs):
    return Mutation(envs, score="positive_value_loss")


def create_recorded_case(method, **settings):
    def wrap_envs(envs):
        # A record grows until it is full. At the default capacity that takes most of this run.
        recorder = Recorder(method(**settings), discount=0.95, capacity=10_000)
        return CurriculumWrapper(envs, recorder)

    return Case(wrap_envs, 3e7, "Atlas-PointMass-v0")


CASES = {
    "LevelReplay": Case(LevelReplay),
    "Mutation": Case(Mutation),
    "HindsightRelabel": Case(HindsightRelabel),
    "SFL": Case(lambda envs: CurriculumWrapper(envs, curricula.SFL())),
    "critic": Case(wrap_with_value_score, 1e8, reports_values=True),
    "silent-critic": Case(wrap_with_value_score, 2e8),
    "contexts-PLR": create_recorded_case(curricula.PLR),
    "SPDL": create_recorded_case(curricula.SPDL, threshold=3.5),
    "RACGEN": create_recorded_case(curricula.RACGEN, threshold=3.5),
    "CURROT": create_recorded_case(curricula.CURROT, threshold=3.5),
    "ALP-GMM": create_recorded_case(curricula.ALPGMM),
    "GoalGAN": create_recorded_case(curricula.GoalGAN),
}


class RandomRunner:
    """Takes random actions, and counts steps and episodes independently of the wrapper."""

    def __init__(self, envs, reports_values):
        self.envs, self.reports_values = envs, reports_values
        envs.reset(seed=0)
        envs.action_space.seed(0)
        self.actions = [envs.action_space.sample() for _ in range(ACTION_ROWS)]
        self.values = np.random.default_rng(0).random((ROLLOUT_STEPS, envs.num_envs), np.float32)
        self.starts = np.zeros(envs.num_envs, np.int64)
        self.step_count = self.episodes = self.episode_steps = 0

    def run_rollout(self):
        for _ in range(ROLLOUT_STEPS):
            _, _, terminated, truncated, _ = self.envs.step(
                self.actions[self.step_count % ACTION_ROWS]
            )
            self.step_count += 1
            (ended,) = (terminated | truncated).nonzero()
            self.episodes += len(ended)
            self.episode_steps += int((self.step_count - self.starts[ended]).sum())
            self.starts[ended] = self.step_count + 1  # the next step only resets them
        if self.reports_values:
            self.envs.report_values(self.values)

    def get_counters(self):
        """Return `(actual, expected)` for each of the wrapper's counters."""
        envs = self.envs
        envs.reset(seed=0)  # flushes finished episodes, and discards running ones
        pairs = {
            "clock": (envs.driver.tracker.step_count, self.step_count),
            "episodes": (envs.stats()["episodes"], self.episodes),
        }
        if isinstance(envs.curriculum, Recorder):
            pairs["recorded steps"] = envs.curriculum.steps, self.episode_steps
        return pairs


def get_resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def run_case(name, steps):
    """Run a case, print its measurements, and return whether it passed."""
    case, memory = CASES[name], []
    runner = RandomRunner(case.wrap(gym.make_vec(case.env, NUM_ENVS)), case.reports_values)
    omits_values = "values" in runner.envs.curriculum.needs and not case.reports_values
    print(f"{name}\n{'steps':>16} {'episodes':>12} {'MB':>8} {'CPU s':>7}")
    for measurement in range(1, NUM_MEASUREMENTS + 1):
        try:
            while (
                runner.step_count * NUM_ENVS
                < (steps or case.steps) * measurement / NUM_MEASUREMENTS
            ):
                runner.run_rollout()
        except RuntimeError as error:
            print(f"  stopped at {get_resident_megabytes():.0f} MB: {error}")
            return omits_values and "report_values" in str(error)
        runner.envs.stats()
        memory.append(get_resident_megabytes())
        totals = f"{runner.step_count * NUM_ENVS:16,} {runner.episodes:12,}"
        print(f"{totals} {memory[-1]:8.1f} {time.process_time():7.0f}")
    if omits_values:
        return runner.step_count < MAX_UNREPORTED_STEPS

    growth, counters = memory[-1] / memory[NUM_MEASUREMENTS // 2 - 1] - 1, runner.get_counters()
    print(f"  memory in the second half: {growth:+.1%}")
    for counter, (actual, expected) in counters.items():
        print(f"  {counter}: {actual:,} of {expected:,}")
    return growth <= MAX_GROWTH and all(
        actual == expected for actual, expected in counters.values()
    )


def run_case_and_exit(name, steps):
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(not run_case(name, steps))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--steps", type=float, help="overrides each case's step count")
    arguments, failed = parser.parse_args(), []
    for name in set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {name!r}")
    for name in arguments.cases or CASES:
        process = multiprocessing.Process(target=run_case_and_exit, args=(name, arguments.steps))
        process.start()
        process.join()
        failed += [name] * bool(process.exitcode)
    sys.exit(f"FAILED: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
