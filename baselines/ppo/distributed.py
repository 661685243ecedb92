"""Data-parallel training under `torchrun`. Every rank must make these calls in the same order.

Without `torchrun` there is one rank, and the collective operations are no-ops.
"""

import atexit
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula import PLR, Curriculum
from gym_atlas.wrappers.records import Draws
from gym_atlas.wrappers.replay.buffer import LevelBuffer

_EXCHANGED_PROBLEM_COUNT = 128


def init_process_group(device: str) -> None:
    """Initialise the process group, if `torchrun` started this process."""
    if dist.is_torchelastic_launched() and not dist.is_initialized():
        if device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)


def get_rank() -> int:
    """Return this process's rank, or 0 without a process group."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of ranks, or 1 without a process group."""
    return dist.get_world_size() if dist.is_initialized() else 1


def format_launch_command(process_count: int) -> str:
    """Return the shell command that starts `gym-atlas` with `process_count` ranks."""
    return (
        f"torchrun --nproc-per-node {process_count} --no-python " * (process_count > 1)
        + "gym-atlas"
    )


def gather_objects[Shared](value: Shared) -> list[Shared]:
    """Return every rank's `value`, in rank order."""
    values = [value] * get_world_size()
    if get_world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace each parameter's gradient with its mean over the ranks."""
    if get_world_size() == 1:
        return
    gradients: list[Any] = [parameter.grad for parameter in parameters]
    flat_sum = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(flat_sum)
    for gradient, chunk in zip(
        gradients,
        flat_sum.split_with_sizes([gradient.numel() for gradient in gradients]),
        strict=True,
    ):
        torch.div(chunk.view_as(gradient), get_world_size(), out=gradient)


def exchange_problems(curriculum: Curriculum) -> None:
    """Add the other ranks' top-scoring problems to the replay buffer, as one episode each."""
    if get_world_size() == 1 or not isinstance(curriculum, PLR):
        return
    buffer = curriculum.buffer
    best_indices = np.argsort(-buffer.history["score"], kind="stable")[:_EXCHANGED_PROBLEM_COUNT]
    for draws, history in gather_objects(
        (buffer.entries.take(best_indices), buffer.history[best_indices])
    ):
        (new_indices,) = (buffer.get_history(draws.ids)["plays"] == 0).nonzero()
        if len(new_indices):
            _insert_problems(buffer, draws.take(new_indices), history[new_indices])


def _insert_problems(buffer: LevelBuffer, draws: Draws, history: Array) -> None:
    draws.tickets["is_replay"] = False  # otherwise they are treated as replays of evicted problems
    score, best_return = (history[name].copy() for name in ("score", "best_return"))
    successes, progress = (history[name] / history["plays"] for name in ("successes", "progress"))
    buffer.record_episodes(
        draws, score, best_return, successes, progress, np.ones(draws.size, np.bool_)
    )
