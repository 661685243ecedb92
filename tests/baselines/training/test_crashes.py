"""Simulated kills and full disks in training. `benchmarks/endurance/crashes.py` uses real ones."""

import errno
import itertools
import os
import shutil
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems
from gym_atlas.baselines.checkpoints import load_agent
from gym_atlas.baselines.cli import entry_point
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.training.logs import MetricsLogger, read_rows
from gym_atlas.baselines.training.loop import resume, train
from gym_atlas.storage.files import MAX_TEXT_BYTES

TRIVIAL_PROBLEM = Problem(
    Level.parse("# # # #\n# > or #\n# # # #"), RewardMachine.chain("front_ball")
)
PROGRESS_FILE = "progress.csv"


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Two rounds, each with a checkpoint."""
    monkeypatch.setattr("gym_atlas.baselines.training.loop.compile_kernels", lambda config: None)
    save_problems([TRIVIAL_PROBLEM], tmp_path / "near.npz")
    return TrainConfig(
        out=tmp_path / "run",
        steps=16,
        envs=2,
        rollout_steps=4,
        curriculum="none",
        agent=AgentConfig(width=4, head_width=4, memory=2),
        evaluate_on=str(tmp_path / "near.npz"),
        evaluations=2,
    )


def list_relative_paths(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*"))
    return {path.as_posix() for path in paths if path.parent.name != "tensorboard"}


def test_run_killed_during_any_write_resumes_identically(config, monkeypatch):
    snapshots = []

    def snapshot_directory(_):  # includes the temporary file that a kill would leave
        snapshots.append(
            shutil.copytree(config.out, config.out.with_name(f"snapshot{len(snapshots)}"))
        )

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", snapshot_directory)
        expected = train(config).state_dict()
    assert len(snapshots) == 11
    for snapshot in snapshots:
        assert len(list(snapshot.rglob("*.tmp"))) == 1
        if (snapshot / PROGRESS_FILE).exists():
            load_agent(snapshot)
            for row in read_rows(snapshot / "evaluations.csv"):  # as a report does
                load_problems(snapshot / "samples" / f"{row['steps']:.0f}.npz")
        if snapshot is snapshots[0]:
            train(replace(config, out=snapshot))
        else:
            resume(snapshot)
        torch.testing.assert_close(load_agent(snapshot).state_dict(), expected, atol=0, rtol=0)
        assert list_relative_paths(snapshot) == list_relative_paths(config.out)
        for log in (PROGRESS_FILE, "evaluations.csv"):
            assert [row["steps"] for row in read_rows(snapshot / log)] == [8, 16]


def test_resume_removes_only_its_own_temporary_files(config):
    train(config)
    (config.out / ".notes.tmp").write_text("mine")
    resume(config.out)
    assert (config.out / ".notes.tmp").read_text() == "mine"


@pytest.mark.parametrize(
    ("write_count", "advice"), [(0, "start again"), (10, "checkpoint: gym-atlas train --resume {}")]
)
def test_full_disk_is_reported_and_run_resumes(write_count, advice, config, monkeypatch):
    count = itertools.count()

    def raise_disk_full(_):
        if next(count) >= write_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(
            OSError, match=r"No space left on device, in .*run\. Make room"
        ) as error:
            train(config)
    assert str(error.value).endswith(advice.format(config.out))
    assert not list(config.out.rglob("*.tmp"))
    entry_point.main(["train", "--resume", str(config.out)]) if write_count else train(config)
    assert [row["steps"] for row in read_rows(config.out / PROGRESS_FILE)] == [8, 16]


def test_failed_row_write_leaves_no_partial_row(tmp_path):
    resource = pytest.importorskip("resource")
    logger, limits = MetricsLogger(tmp_path, 0), resource.getrlimit(resource.RLIMIT_FSIZE)
    logger.write_row(PROGRESS_FILE, {"steps": 1, "loss": 0.5})
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            logger.write_row(PROGRESS_FILE, {"steps": 2, "loss": 0.125})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / PROGRESS_FILE).read_text() == "steps,loss\n1,0.5\n"


@pytest.mark.parametrize(("byte_order_mark", "line_ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_resumed_log_drops_later_and_truncated_rows(byte_order_mark, line_ending, tmp_path):
    for steps, expected_steps in [(2, [1, 2]), (3, [1, 2, 3]), (4, [1, 2, 3]), (0, [])]:
        text = byte_order_mark + line_ending.join(["steps,loss", "1,9", "2,9", "3,9", "4,"])
        (tmp_path / PROGRESS_FILE).write_bytes(text.encode())
        MetricsLogger(tmp_path, steps).write_row(PROGRESS_FILE, {"steps": 10**11 + 1})
        assert [row["steps"] for row in read_rows(tmp_path / PROGRESS_FILE)] == [
            *expected_steps,
            10**11 + 1,
        ]


def test_log_may_exceed_text_file_size_limit(tmp_path):
    row_count = MAX_TEXT_BYTES // 1000
    lines = "".join(f"{steps},0.5{'0' * 1000}\n" for steps in range(row_count))
    (tmp_path / PROGRESS_FILE).write_text(f"steps,loss\n{lines}")
    MetricsLogger(tmp_path, row_count).write_row(PROGRESS_FILE, {"steps": row_count, "loss": 0.5})
    assert read_rows(tmp_path / PROGRESS_FILE) == [
        {"steps": step, "loss": 0.5} for step in range(row_count + 1)
    ]


@pytest.mark.parametrize("line", ["2,oops", "2", "2,3,4"])
def test_corrupt_log_raises_and_is_unchanged(line, tmp_path):
    (tmp_path / PROGRESS_FILE).write_text(text := f"steps,loss\n1,9\n{line}\n")
    with pytest.raises(ValueError, match=r"progress\.csv: damaged near line 3"):
        MetricsLogger(tmp_path, 5)
    assert (tmp_path / PROGRESS_FILE).read_text() == text


def test_corruption_after_checkpoint_is_truncated(tmp_path):
    (tmp_path / PROGRESS_FILE).write_text("steps,loss\n1,9\n5,8\n\0\0\0,7\n")
    MetricsLogger(tmp_path, 5)
    assert (tmp_path / PROGRESS_FILE).read_text() == "steps,loss\n1,9\n5,8\n"


def test_tensorboard_discards_rounds_after_checkpoint(tmp_path):
    for start, loss in [(2**40, 1.0), (2**40 + 1, 2.0)]:
        logger = MetricsLogger(tmp_path, start)
        for steps in range(start + 1, 2**40 + 4):
            logger.write_row(PROGRESS_FILE, {"steps": steps, "loss": loss})
    scalars = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("progress/loss")
    assert [(event.step - 2**40, event.value) for event in scalars] == [(1, 1), (2, 2), (3, 2)]
