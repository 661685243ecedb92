"""Data-parallel training: two ranks on gloo, under the real `torchrun`, which runs this file."""

import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo import distributed
from gym_atlas.baselines.training.logs import read_rows
from gym_atlas.baselines.training.loop import resume, train
from gym_atlas.baselines.training.trainer import Trainer

STEPS_PER_ROUND = 2 * 16 * 8
CONFIG = TrainConfig(
    steps=20 * STEPS_PER_ROUND,
    envs=16,
    rollout_steps=8,
    max_episode_steps=20,
    curriculum_settings='{"warm_up": 16, "robust": true}',  # so the ranks train on unequal amounts
    agent=AgentConfig(width=16, head_width=8, memory=4),
    evaluate_on="challenge/choice",
    evaluations=1,
)


def test_two_ranks_train_and_resume(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(server.getsockname()[1])]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    options = {"env": os.environ | loopback, "capture_output": True, "text": True, "timeout": 600}
    result = subprocess.run([*command, __file__, tmp_path], **options)
    assert result.returncode == 0, result.stderr

    uninterrupted, resumed = (
        read_rows(tmp_path / run / "progress.csv") for run in ("whole", "resumed")
    )
    assert [row["steps"] for row in uninterrupted] == [
        STEPS_PER_ROUND * count for count in range(1, 21)
    ]
    assert uninterrupted[-1]["value_loss"] == resumed[-1]["value_loss"]
    with pytest.raises(ValueError, match="has 2 ranks: start it with torchrun"):
        resume(tmp_path / "whole")


def check_gradients_are_averaged():
    weights = [torch.zeros(2, 3, requires_grad=True), torch.zeros(1, requires_grad=True)]
    (
        weights[0].sum() * (1 + distributed.get_rank())
        + weights[1].sum() * 8 * distributed.get_rank()
    ).backward()
    distributed.average_gradients(weights)
    assert [weight.grad.tolist() for weight in weights] == [[[1.5] * 3] * 2, [4]]


def check_problems_are_exchanged(trainer):
    for _ in range(6):
        trainer.run_iteration()
    curriculum = trainer.envs.curriculum

    def get_scores():
        return dict(
            zip(curriculum.buffer.entries.ids, curriculum.buffer.history["score"], strict=True)
        )

    first, second = distributed.gather_objects(get_scores())
    assert first and second and not first.keys() & second.keys()
    distributed.exchange_problems(curriculum)
    assert get_scores() == first | second


def check_interrupt_of_one_rank_saves_both(directory):
    expected, run_iteration = (
        train(replace(CONFIG, out=directory / "whole")).state_dict(),
        Trainer.run_iteration,
    )
    torch.testing.assert_close(*distributed.gather_objects(expected), atol=0, rtol=0)

    def run_iteration_and_stop(trainer):
        if trainer.steps == 10 * STEPS_PER_ROUND and distributed.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return run_iteration(trainer)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_iteration", run_iteration_and_stop)
        train(replace(CONFIG, out=directory / "resumed"))
    torch.testing.assert_close(resume(directory / "resumed").state_dict(), expected, atol=0, rtol=0)


if __name__ == "__main__":
    check_problems_are_exchanged(Trainer(CONFIG))
    check_gradients_are_averaged()
    check_interrupt_of_one_rank_saves_both(Path(sys.argv[1]))
