"""Tests of benchmarks/experiments/contexts.py, at a reduced size."""

import fcntl
import importlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from gym_atlas.wrappers import ContextRecord


@pytest.fixture
def protocol(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[4] / "benchmarks" / "experiments")
    module = importlib.import_module("contexts")
    monkeypatch.setattr(module, "EVALUATION_EPISODES", 5)
    for name, domain in module.DOMAINS.items():
        small_domain = replace(domain, envs=2, round_steps=512, epochs=2, evaluate_every=1)
        monkeypatch.setitem(module.DOMAINS, name, small_domain)
    return module


@pytest.mark.parametrize("name", ["PointMass", "LunarLander"])
def test_optimised_policy_learns_the_same_weights_as_the_reference(protocol, name):
    policies, domain, weights = (
        importlib.import_module("context_policy"),
        protocol.DOMAINS[name],
        [],
    )
    for implementation in (policies.REFERENCE_POLICY_KWARGS, policies.OPTIMISED_POLICY_KWARGS):
        agent = protocol.make_agent(domain, domain.methods["DEFAULT"](), 0, implementation)
        before = torch.cat([tensor.ravel() for tensor in agent.policy.state_dict().values()])
        agent.learn(1024)
        weights.append(torch.cat([tensor.ravel() for tensor in agent.policy.state_dict().values()]))
    assert (weights[0] - weights[1]).abs().max() < 1e-5 < 1e-3 < (weights[1] - before).abs().max()


def test_experiment_resumes_and_skips_finished_or_locked_runs(protocol, tmp_path, capsys):
    def run_experiment(rounds):
        arguments = f"--domains PointMass --methods DEFAULT PLR --seeds 0 --rounds {rounds}"
        protocol.main(["--out", str(tmp_path), *arguments.split()])
        return capsys.readouterr().out

    run_directory = tmp_path / "PointMass" / "PLR" / "0"
    assert "| PLR |" in run_experiment(1)
    first_evaluation = ContextRecord.load(run_directory).evaluation
    assert "round" not in run_experiment(1)
    with (run_directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another process" in run_experiment(2)
    output, record = run_experiment(2), ContextRecord.load(run_directory)
    assert "round 1" not in output and output.count("round 2") == 1
    assert len(record.evaluation) == 10 and (record.evaluation[:5] == first_evaluation).all()
    assert (record.last_evaluation["context"] == first_evaluation["context"]).all()
    assert f"| PLR | {np.median(record.last_evaluation['episode_return']):.2f} |" in output
