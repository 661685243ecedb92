"""The training loop, with its run directory and checkpoints."""

import errno
import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from gym_atlas.utils.extras import explain_missing_extra

with explain_missing_extra("baselines"):
    from tqdm import tqdm

from gym_atlas import load_problems
from gym_atlas.baselines import checkpoints
from gym_atlas.baselines.config import PATH_KEYWORDS, SETTINGS_FIELDS, TrainConfig, parse_settings
from gym_atlas.baselines.networks.base import Agent
from gym_atlas.baselines.ppo import distributed
from gym_atlas.baselines.training.monitor import TrainingMonitor
from gym_atlas.baselines.training.run_directories import claim_new_directory, lock_directory
from gym_atlas.baselines.training.trainer import Trainer, compile_kernels
from gym_atlas.storage.files import PathLike, write_atomically
from gym_atlas.storage.states import State, open_state, save_state
from gym_atlas.utils import validation

_DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def train(config: TrainConfig) -> Agent:
    """Train a new agent, and write its logs and checkpoints to `config.out`.

    Args:
        config: The training settings.

    Returns:
        The trained network.

    Raises:
        ValueError: If a setting is invalid, or `config.out` is in use or not empty.
        OSError: If the run directory cannot be written, as on a full disk.
        KeyboardInterrupt: On Ctrl-C, after a checkpoint is saved.
    """
    config.check_conflicts()
    with validation.add_error_key("evaluate_on"):
        load_problems(config.evaluate_on)  # fail on an invalid name before any work is done
    trainer = Trainer(_resolve_paths(config.resolve_aliases()))
    out = None if config.out is None else Path(config.out)
    with ExitStack() as stack:
        with _explain_disk_full(out or Path("runs"), "start again"):
            run_directory = stack.enter_context(claim_new_directory(out))
            # Written first, so that a crash leaves a directory that is either empty or resumable.
            _save_checkpoint(trainer.state(), run_directory)
        return _run_training(trainer, run_directory)


def resume(
    folder: PathLike, threads: int | None = None, *, config_class: type[TrainConfig] = TrainConfig
) -> Agent:
    """Resume a run from its last checkpoint, with its saved settings.

    Args:
        folder: The run directory.
        threads: The number of torch threads, overriding the saved setting.
        config_class: The `TrainConfig` subclass that the run used. By default it is looked up by
            its saved name, among the subclasses that this process has defined.

    Returns:
        The trained network.

    Raises:
        ValueError: If the checkpoint is invalid or has another number of ranks, or the directory
            is in use.
        KeyboardInterrupt: On Ctrl-C, after a checkpoint is saved.
    """
    if threads is not None:
        validation.validate_integer("threads", threads, 1)
    path = Path(folder) / checkpoints.CHECKPOINT_FILE
    version = _get_file_version(path)
    with open_state(path, *checkpoints.CHECKPOINT_FORMAT) as state:
        trainer = Trainer.restored(state, threads, config_class)

    def check_unchanged() -> None:
        if _get_file_version(path) != version:
            raise ValueError(f"{path} was replaced by another run while it was being loaded")

    with lock_directory(Path(folder), check_unchanged):
        return _run_training(trainer, Path(folder))


def _get_file_version(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def _resolve_paths(config: TrainConfig) -> TrainConfig:
    """Make the paths in `config` absolute, so that the run resumes from any working directory."""

    def resolve_path(problems: str) -> str:
        return str(Path(problems).resolve()) if Path(problems).exists() else problems

    fields: dict[str, Any] = {"evaluate_on": resolve_path(config.evaluate_on)}
    for name in SETTINGS_FIELDS:
        # Not `config.settings`, which a subclass may override to return any object.
        settings = parse_settings(name, getattr(config, name))
        for key in PATH_KEYWORDS:
            if isinstance(settings.get(key), str):
                settings[key] = resolve_path(settings[key])
        fields[name] = settings
    return replace(config, **fields)


def _run_training(trainer: Trainer, run_directory: Path) -> Agent:
    config = trainer.config
    command = (
        f"{distributed.format_launch_command(distributed.get_world_size())} "
        f"train --resume {shlex.quote(str(run_directory))}"
    )
    compile_kernels(config)
    with (
        _explain_disk_full(run_directory, f"resume from the last checkpoint: {command}"),
        closing(_initialise_run_directory(trainer, run_directory))
        if distributed.get_rank() == 0
        else nullcontext() as monitor,
        _defer_interrupt() as interrupted,
    ):
        while trainer.progress < 1:
            evaluations_before = int(trainer.progress * config.evaluations)
            row = trainer.run_iteration()
            should_evaluate = int(trainer.progress * config.evaluations) > evaluations_before
            if monitor:
                monitor.record_iteration(row, should_evaluate=should_evaluate)
            must_stop = any(distributed.gather_objects(interrupted.is_set()))
            if should_evaluate or must_stop:
                _save_run(trainer, run_directory)
            if must_stop:
                if monitor:
                    tqdm.write(f"Saved. To resume: {command}")
                raise KeyboardInterrupt
    if any(distributed.gather_objects(interrupted.is_set())):  # during the last save
        raise KeyboardInterrupt
    return trainer.agent


def _initialise_run_directory(trainer: Trainer, run_directory: Path) -> TrainingMonitor:
    """Write the agent and config files if they are missing, and create the monitor."""
    if not (path := run_directory / checkpoints.AGENT_FILE).exists():
        checkpoints.save_agent(trainer.agent, path)
    if not (path := run_directory / checkpoints.CONFIG_FILE).exists():
        write_atomically(path, trainer.config.to_json().encode())
    return TrainingMonitor(trainer, run_directory)


def _save_run(trainer: Trainer, run_directory: Path) -> None:
    state = trainer.state()  # before any write, since it raises if the trainer is inconsistent
    # The agent is saved first; otherwise a crash could leave a finished run with a stale agent.
    if distributed.get_rank() == 0:
        checkpoints.save_agent(trainer.agent, run_directory / checkpoints.AGENT_FILE)
    _save_checkpoint(state, run_directory)


def _save_checkpoint(state: State, run_directory: Path) -> None:
    if distributed.get_rank() == 0:
        save_state(
            run_directory / checkpoints.CHECKPOINT_FILE, *checkpoints.CHECKPOINT_FORMAT, state
        )
    distributed.gather_objects(None)  # a barrier, so that no rank times the wait as training


@contextmanager
def _explain_disk_full(directory: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        message = f"{error.strerror}, in {directory}. Make room, and {advice}"
        raise OSError(error.errno, message) from error


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Turn Ctrl-C into an event, since the state can be saved only between iterations."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return
    previous_handler = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous_handler)
