"""Check that `gym-atlas train` resumes after a kill at a random time, or a full disk.

    python benchmarks/endurance/crashes.py kill --times 40
    python benchmarks/endurance/crashes.py fill --disk /mnt/small  # fills this small file system
    python benchmarks/endurance/crashes.py fill                    # limits file sizes instead

After each failure every file must load, and at the end the agent and the logs must equal those of
an uninterrupted run. The command runs in forks of this process, to avoid the cost of imports.
Requires Linux.
"""

import argparse
import multiprocessing
import os
import random
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems
from gym_atlas.baselines.checkpoints import CHECKPOINT_FORMAT, load_agent
from gym_atlas.baselines.cli import entry_point
from gym_atlas.baselines.training.logs import read_rows
from gym_atlas.storage.states import open_state

NUM_ENVS, ROLLOUT_STEPS, ROUNDS_PER_CHECKPOINT = 16, 8, 2
ROUNDS_PER_FAILURE = 6
TIMING_COLUMNS = {"seconds", "steps_per_second", "share_in_envs"}
MAX_DISK_BYTES, MAX_FREE_BYTES = 2**28, 40_000  # bytes
EASY_PROBLEM = Problem(
    Level.parse("# # # # #\n# > . or #\n# # # # #"), RewardMachine.chain("front_ball")
)


class Run:
    """A small training run: its output directory, and the command that starts or resumes it."""

    def __init__(self, directory, rounds, problems):
        self.directory, self.rounds, self.problems, self.steps = directory, rounds, problems, 0

    def build_arguments(self):
        if (self.directory / "checkpoint.npz").exists():
            return ["train", "--resume", str(self.directory)]
        options = f"""
            --steps {self.rounds * NUM_ENVS * ROLLOUT_STEPS}
            --envs {NUM_ENVS} --rollout-steps {ROLLOUT_STEPS}
            --evaluations {self.rounds // ROUNDS_PER_CHECKPOINT}
            --max-episode-steps 20 --width 16 --head-width 8 --memory 4 --threads 1"""
        paths = ["--out", str(self.directory), "--evaluate-on", str(self.problems)]
        return ["train", *paths, *options.split()]

    def start(self):
        reader, writer = os.pipe()

        def run_command():
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            os.dup2(writer, sys.stderr.fileno())
            entry_point.main(self.build_arguments())

        self.process = multiprocessing.get_context("fork").Process(target=run_command)
        self.process.start()
        os.close(writer)
        self._stderr = os.fdopen(reader)

    def wait(self):
        """Return the exit status, and what was written to stderr."""
        with self._stderr:
            stderr = self._stderr.read()
        self.process.join()
        return self.process.exitcode, stderr

    def find_temporary_files(self):
        return set(self.directory.rglob("*.tmp"))

    def check_files(self):
        """Load every file that the run has written, and check that they are consistent."""
        if (self.directory / "checkpoint.npz").exists() or self.steps:
            with open_state(self.directory / "checkpoint.npz", *CHECKPOINT_FORMAT) as state:
                assert state["steps"] >= self.steps, "the checkpoint's step count decreased"
                self.steps = int(state["steps"])
        if (self.directory / "agent.npz").exists() or self.steps:
            load_agent(self.directory)
        if self.steps:
            logged = [row["steps"] for row in read_rows(self.directory / "progress.csv")]
            assert logged == [
                NUM_ENVS * ROLLOUT_STEPS * (index + 1) for index in range(len(logged))
            ]
            assert logged[-1] >= self.steps, "the log lacks rounds that the checkpoint has"
            for row in read_rows(self.directory / "evaluations.csv"):
                load_problems(self.directory / "samples" / f"{row['steps']:.0f}.npz")

    def check_final_state(self, reference):
        """Finish the run, and compare its weights and logs with those of `reference`."""
        self.start()
        status, stderr = self.wait()
        assert status == 0, stderr
        self.check_files()
        assert not self.find_temporary_files()
        weights = (load_agent(run.directory).state_dict() for run in (self, reference))
        torch.testing.assert_close(*weights, atol=0, rtol=0)
        for log in ("progress.csv", "evaluations.csv"):
            actual, expected = (read_rows(run.directory / log) for run in (self, reference))
            np.testing.assert_equal(_drop_timing_columns(actual), _drop_timing_columns(expected))


def _drop_timing_columns(rows):
    return [{name: row[name] for name in row.keys() - TIMING_COLUMNS} for row in rows]


def kill_run(run, delay, rng):
    """Kill the run after `delay` or, with probability 0.5, during the first write after it."""
    old_files = run.find_temporary_files()
    run.start()
    run.process.join(delay)
    if rng.random() < 0.5:
        while run.process.is_alive() and not run.find_temporary_files() - old_files:
            time.sleep(1e-4)
    run.process.kill()
    status, stderr = run.wait()
    assert status <= 0, stderr
    assert len(run.find_temporary_files()) <= 1, "temporary files accumulate"
    if status == 0:
        return "finished first"
    return (
        "killed in a write" if run.find_temporary_files() - old_files else "killed between writes"
    )


def fill_disk(run, delay, rng, disk):
    """After `delay`, leave no free space or, with probability 0.5, too little for a checkpoint."""
    free_bytes, filler_file = (
        rng.choice([0, rng.randrange(MAX_FREE_BYTES)]),
        run.directory.with_name("ballast"),
    )
    run.start()
    run.process.join(delay)
    if disk is not None:
        with suppress(OSError):  # the run itself may use the remaining space
            filler_file.write_bytes(bytes(max(shutil.disk_usage(disk).free - free_bytes, 0)))
    elif run.process.is_alive():
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (free_bytes, free_bytes))
    status, stderr = run.wait()
    filler_file.unlink(missing_ok=True)
    if status == 0:
        return "finished first"
    assert "Traceback" not in stderr and f"in {run.directory}. Make room" in stderr, stderr
    assert not run.find_temporary_files()
    assert all(log.read_bytes()[-1:] in (b"", b"\n") for log in run.directory.glob("*.csv"))
    return "resume advised" if "--resume" in stderr else "restart advised"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("failure", choices=["kill", "fill"])
    parser.add_argument("--times", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--disk", type=Path, help="a directory on a file system that may be filled")
    arguments = parser.parse_args()
    disk, rng, outcomes = arguments.disk, random.Random(arguments.seed), Counter()
    if disk is not None and shutil.disk_usage(disk).total > MAX_DISK_BYTES:
        parser.error(f"--disk must be on a file system of at most {MAX_DISK_BYTES >> 20} MiB")

    with (
        tempfile.TemporaryDirectory() as reference_root,
        tempfile.TemporaryDirectory(dir=disk) as failing_root,
    ):
        save_problems([EASY_PROBLEM], problems := Path(reference_root) / "problems.npz")
        rounds = arguments.times * ROUNDS_PER_FAILURE
        reference, run = (
            Run(Path(root) / "run", rounds, problems) for root in (reference_root, failing_root)
        )
        entry_point.main(
            Run(Path(reference_root) / "warm-up", ROUNDS_PER_CHECKPOINT, problems).build_arguments()
        )
        started = time.perf_counter()
        entry_point.main(reference.build_arguments())
        finished = time.perf_counter()
        reference.start()  # already finished, so this measures the start-up time
        reference.wait()
        start_up, interval = time.perf_counter() - finished, (finished - started) / arguments.times

        inject_failure = kill_run if arguments.failure == "kill" else partial(fill_disk, disk=disk)
        for attempt in range(arguments.times):
            outcome = inject_failure(
                run, rng.uniform(0, start_up + 1.5 * interval) if attempt else 0, rng
            )
            run.check_files()
            outcomes[outcome] += 1
            print(f"{outcome}: the checkpoint has {run.steps:,} steps", flush=True)
        run.check_final_state(reference)
    if not outcomes.keys() & {"killed in a write", "resume advised"}:
        sys.exit(f"{dict(outcomes)}: no write failed, so the check is inconclusive. Raise --times")
    print(f"{dict(outcomes)}, and the run equals an uninterrupted one")


if __name__ == "__main__":
    main()
