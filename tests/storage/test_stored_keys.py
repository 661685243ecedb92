"""Each kind of file has the keys and dtypes that `fixtures/stored-keys.txt` lists.

A new key gets a new line there. Changing or removing a line changes a released format.
"""

import json
from functools import partial
from itertools import product
from typing import ClassVar

import numpy as np
import pytest
import torch
from fixture_writer import (
    ATTACHED_CURRICULA,
    CURRICULA,
    FIXTURES,
    FORMATS_DIRECTORY,
    PROBLEMS,
    RUNS,
    advance_env,
    report_episodes,
)

from gym_atlas import save_problems
from gym_atlas.baselines.checkpoints import CHECKPOINT_FORMAT, save_agent
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.encoder.modules import Encoder
from gym_atlas.baselines.encoder.stored_module import StoredModule
from gym_atlas.baselines.networks import make_agent
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.storage.states import save_state
from gym_atlas.wrappers import ContextRecord, curricula

KEYS_FILE = FIXTURES / "stored-keys.txt"
SIZES = {"width": 4, "head_width": 4, "memory": 2, "graph_depth": 2}
AGENT_CONFIGS = {
    "reference": AgentConfig(**SIZES),
    "chart": AgentConfig(**SIZES, chart=True),
    "paper": AgentConfig(**SIZES, network="paper"),
}


def write_curriculum(create, path):
    (curriculum := create()).seed(0)
    for _ in range(5):
        report_episodes(curriculum)
    curriculum.save(path)


def write_run(create, path):
    (env := create()).reset(seed=0)
    advance_env(env, 10)
    env.report_values(np.zeros((10, 2)), rewards=np.ones((10, 2)))
    env.save(path)


def write_agent(config, path):
    save_agent(make_agent(config, 5), path)


def write_checkpoint(config, path):
    sizes = {"steps": 64, "envs": 2, "rollout_steps": 8, "max_episode_steps": 8}
    trainer = Trainer(TrainConfig(agent=config, curriculum_settings='{"capacity": 4}', **sizes))
    trainer.run_iteration()
    save_state(path, *CHECKPOINT_FORMAT, trainer.state())


WRITERS = {
    "problem set": partial(save_problems, PROBLEMS),
    "context record": lambda path: ContextRecord.load(FORMATS_DIRECTORY).save(path.parent),
    "level VAE": lambda path: curricula.LevelVAE.load(FORMATS_DIRECTORY / "level-vae.npz").save(
        path
    ),
    **{
        f"curriculum {name}": partial(write_curriculum, create)
        for name, create in (CURRICULA | ATTACHED_CURRICULA).items()
    },
    **{name: partial(write_run, create) for name, create in RUNS.items()},
    **{
        f"{kind} {name}": partial(write, AGENT_CONFIGS[name])
        for (kind, write), name in product(
            [("agent", write_agent), ("checkpoint", write_checkpoint)], AGENT_CONFIGS
        )
    },
}


def describe_dtype(dtype):
    if dtype.names:
        return f"({' '.join(f'{name}:{describe_dtype(dtype[name].base)}' for name in dtype.names)})"
    return "str" if dtype.kind == "U" else dtype.name


def describe_json_keys(mapping):
    keys = (
        key + (describe_json_keys(value) if isinstance(value, dict) else "")
        for key, value in sorted(mapping.items())
    )
    return f"{{{' '.join(keys)}}}"


def describe_array(array):
    """Return the dtype of `array`, or its keys if it is a JSON object."""
    if array.dtype.kind == "U" and str(array).startswith("{"):
        return describe_json_keys(json.loads(str(array)))
    return describe_dtype(array.dtype)


def list_stored_keys(name, directory):
    """Write the file of `WRITERS[name]`, and return a line for each branch of its keys."""
    WRITERS[name](directory / "file.npz")
    (path,), branches = directory.glob("*.npz"), {}
    with np.load(path) as archive:
        for key in sorted(set(archive.files) - {"header.json"}):
            branch, _, leaf = key.rpartition("/")
            branches.setdefault(branch, []).append(f"{leaf}={describe_array(archive[key])}")
    return [f"{branch}/ {', '.join(leaves)}" for branch, leaves in branches.items()]


@pytest.mark.parametrize("name", WRITERS)
def test_stored_keys_and_dtypes_are_unchanged(name, tmp_path):
    sections = (section.splitlines() for section in KEYS_FILE.read_text("utf-8").split("\n\n"))
    expected = {title: lines for title, *lines in sections}
    assert list_stored_keys(name, tmp_path) == expected[f"[{name}]"]


def test_state_dict_uses_declared_keys_instead_of_attribute_names():
    class Network(StoredModule):
        stored_attributes: ClassVar = {"old": "layer"}

        def __init__(self):
            super().__init__()
            self.layer, self.undeclared = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2, bias=False)

    source, target = torch.nn.Sequential(Network()), torch.nn.Sequential(Network())
    assert list(source.state_dict()) == ["0.old.weight", "0.old.bias", "0.undeclared.weight"]
    target.load_state_dict(source.state_dict())
    assert torch.equal(target[0].layer.weight, source[0].layer.weight)


def test_every_network_declares_all_of_its_stored_attributes():
    for network in [Encoder(), *(make_agent(config, 5) for config in AGENT_CONFIGS.values())]:
        for module in network.modules():
            if type(module).__module__.startswith("gym_atlas"):
                keys = {key.partition(".")[0] for key in module.state_dict()}
                assert keys == module.stored_attributes.keys()
                assert all(hasattr(module, name) for name in module.stored_attributes.values())
