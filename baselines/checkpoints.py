"""Saving and loading agents and checkpoints: atomic, versioned array archives, without pickle."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gym_atlas.utils.extras import explain_missing_extra

with explain_missing_extra("baselines"):
    import torch
    from torch import Tensor

from gym_atlas.baselines.memory.validation import validate_tree
from gym_atlas.baselines.networks import make_agent
from gym_atlas.baselines.networks.base import Agent, AgentConfig
from gym_atlas.engine.visibility import MAX_VIEW_SIZE
from gym_atlas.storage.files import PathLike
from gym_atlas.storage.states import State, open_state, save_state
from gym_atlas.utils import validation

AGENT_FILE, CHECKPOINT_FILE, CONFIG_FILE = "agent.npz", "checkpoint.npz", "config.json"
AGENT_FORMAT, CHECKPOINT_FORMAT = ("agent", 1), ("checkpoint", 1)
BUNDLED_AGENT = Path(__file__).with_name(AGENT_FILE)


def save_agent(agent: Agent, path: PathLike) -> None:
    """Write an agent's config, view size and weights to a file that `load_agent` reads.

    Args:
        agent: The agent.
        path: The output file.
    """
    state = {"config": json.dumps(asdict(agent.config)), "view_size": agent.view_size}
    save_state(path, *AGENT_FORMAT, state | {"weights": to_arrays(agent.state_dict())})


def load_agent(path: PathLike | None = None, device: str = "cpu") -> Agent:
    """Load a trained agent.

    Args:
        path: A run directory or an agent file. By default, the bundled agent.
        device: The torch device for the network.

    Returns:
        The network, with float32 weights. Wrap it in `Policy` to select actions.

    Raises:
        ValueError: If the file is missing or invalid, or `device` is unavailable.
    """
    file = BUNDLED_AGENT if path is None else Path(path)
    with open_state(file / AGENT_FILE if file.is_dir() else file, *AGENT_FORMAT) as state:
        config = restore_config(AgentConfig, json.loads(str(state["config"])))
        view_size = validation.validate_integer(
            "view_size", state["view_size"].tolist(), 3, MAX_VIEW_SIZE
        )
        with torch.random.fork_rng([]):
            agent = make_agent(config, view_size)
        restore_weights(agent, state["weights"])
    return agent.to(validate_device(device))


def restore_weights(agent: Agent, weights: State) -> None:
    """Validate the saved arrays `weights`, and load them into `agent`."""
    weights = {  # an agent may have been saved in another precision
        name: array.astype(np.float32) if np.asarray(array).dtype.kind == "f" else array
        for name, array in weights.items()
    }
    validate_tree("weights", weights, to_arrays(agent.state_dict()))
    agent.load_state_dict(to_tensors(weights))


def restore_config[Settings](config_class: type[Settings], saved: Mapping[str, Any]) -> Settings:
    """Build `config_class` from saved fields. Releases may add fields within a format version."""
    for name in saved.keys() - inspect.signature(config_class).parameters.keys():
        raise ValueError(f"the setting {name!r} is unknown, so try a newer gym-atlas")
    return config_class(**saved)


def validate_device(name: str) -> torch.device:
    """Return the torch device `name`, or raise SettingError if it cannot be used."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise validation.SettingError(
            f"cannot use the device {name!r}: {error}", "device"
        ) from None


def to_arrays(tree: Any) -> Any:
    """Convert every tensor in a nested mapping to a NumPy array."""
    if isinstance(tree, Mapping):
        return {name: to_arrays(subtree) for name, subtree in tree.items()}
    if isinstance(tree, Tensor):  # NumPy has no bfloat16, and float32 holds it exactly
        return (tree.float() if tree.dtype is torch.bfloat16 else tree).numpy(force=True)
    return tree


def to_tensors(tree: State) -> State:
    """Convert every array in a nested dict to a tensor."""
    return {
        name: to_tensors(subtree) if isinstance(subtree, dict) else torch.tensor(subtree)
        for name, subtree in tree.items()
    }
