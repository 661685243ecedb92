"""Collecting experience from a vector environment in next-step autoreset mode."""

import time
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from gym_atlas.baselines.actor import REWARD_MACHINE_KEYS, Actor, ActorOutput
from gym_atlas.baselines.checkpoints import to_arrays
from gym_atlas.baselines.encoder.subgoal_tiles import TO_BASE_TILE
from gym_atlas.baselines.encoder.tiles import TILES
from gym_atlas.baselines.memory.validation import validate_bounded_array, validate_tree
from gym_atlas.baselines.networks.base import NetworkInputs, get_compute_dtype
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.storage.migrations import adapt_tile_template, count_newer_tiles, renumber_tiles
from gym_atlas.storage.states import State, StateTable, dump_fields, parse_fields
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.utils.jit import Array


class Rollout(NamedTuple):
    """A batch of consecutive steps. Fields have shape `(steps, num_envs)` unless noted."""

    inputs: NetworkInputs
    machines: tuple[Tensor, ...]  # one row per episode, indexed by `inputs.machine_index`
    memory: Tensor  # the recurrent state before the first step
    actions: Tensor
    log_probabilities: Tensor
    values: Tensor  # with one more step, to bootstrap from
    rewards: Tensor
    terminated: Tensor
    ended: Tensor
    succeeded: Tensor
    is_trained_on: Tensor  # false for autoreset steps and score-only episodes


def _move_to_device(current: Tensor, saved: Tensor, key: str) -> Tensor:
    return saved.to(current.device)


_STORED_INPUTS: StateTable = {
    "tiles": ("tiles", _move_to_device),
    "hints": ("auxiliary_features", _move_to_device),
    "machine": ("machine_index", _move_to_device),
    "state": ("state", _move_to_device),
    "is_first": ("is_first", _move_to_device),
}
_STORED_DECISION: StateTable = {
    "percepts": ("inputs", _STORED_INPUTS),
    "actions": ("actions", _move_to_device),
    "log_probabilities": ("log_probabilities", _move_to_device),
    "values": ("values", _move_to_device),
}
_STORED: StateTable = {
    "memory_before": ("_memory_before", _move_to_device),
    "decision": ("_decision", _STORED_DECISION),
}


class RolloutCollector:
    """Steps a vector environment with an actor, and collects consecutive rollouts.

    The next actions are always selected in advance; their values bootstrap the end of a rollout.
    """

    _decision: ActorOutput

    def __init__(self, envs: VectorEnv[Any, Any, Any], actor: Actor, seed: int) -> None:
        self.envs, self.actor = envs, actor
        self.seconds_in_envs = 0.0
        self._observations, _ = envs.reset(seed=seed)
        self._has_ended = actor.to_env_array(torch.zeros(envs.num_envs, dtype=torch.bool))
        self._select_actions(is_first=~self._has_ended)

    def collect_rollout(self, steps: int) -> Rollout:
        """Step every sub-environment `steps` times, and return the experience."""
        actor, memory = self.actor, self._memory_before
        array_module, env_indices = (
            actor.array_module,
            actor.to_env_array(torch.arange(self.envs.num_envs)),
        )
        actor.encode_tasks(self._observations, env_indices)  # again, since the weights have changed
        machines = [[self._observations[key] for key in REWARD_MACHINE_KEYS]]
        decisions, outcomes, resets = [], [], []
        for _ in range(steps):
            decisions.append(self._decision)
            env_actions = actor.to_env_array(self._decision.actions)
            self.seconds_in_envs -= time.perf_counter()
            self._observations, rewards, terminated, truncated, infos = self.envs.step(env_actions)
            self.seconds_in_envs += time.perf_counter()
            was_reset, self._has_ended = self._has_ended, terminated | truncated
            is_trained_on = ~was_reset & infos.get("train", True)
            rewards = array_module.asarray(rewards, dtype=array_module.float32)
            succeeded = infos["is_success"]
            outcomes.append((rewards, terminated, self._has_ended, succeeded, is_trained_on))

            resets.append(was_reset)
            (reset_indices,) = array_module.where(was_reset)
            machines.append([self._observations[key][reset_indices] for key in REWARD_MACHINE_KEYS])
            self._select_actions(is_first=was_reset)

        inputs, actions, log_probabilities, values = zip(*decisions, strict=True)
        all_inputs = NetworkInputs(*map(torch.cat, zip(*inputs, strict=True)))
        return Rollout(
            all_inputs._replace(
                machine_index=_compute_episode_indices(actor.to_tensor(array_module.stack(resets)))
            ),
            tuple(
                actor.to_tensor(array_module.concatenate(arrays))
                for arrays in zip(*machines, strict=True)
            ),
            memory,
            torch.stack(actions),
            torch.stack(log_probabilities),
            torch.stack([*values, self._decision.values]),
            *(
                actor.to_tensor(array_module.stack(arrays))
                for arrays in zip(*outcomes, strict=True)
            ),
        )

    def state(self) -> State:
        """Return the state for a checkpoint, including the actor's."""
        return {
            "actor": self.actor.state(),
            "machines": {key: self._observations[key] for key in REWARD_MACHINE_KEYS},
            "has_ended": self._has_ended,
            **dump_fields(self, _STORED),
        }

    def restore(self, state: State) -> None:
        """Load the output of `state`, with arrays as tensors. Restore the environments first."""
        self._validate_state(to_arrays(state))
        self.actor.restore(state["actor"])
        self._observations = {
            key: self.actor.to_env_array(state["machines"][key]) for key in REWARD_MACHINE_KEYS
        }
        self._has_ended = self.actor.to_env_array(state["has_ended"])
        vars(self).update(parse_fields(self, _STORED, state))
        inputs = self._decision.inputs
        inputs = inputs._replace(
            tiles=renumber_tiles(inputs.tiles, state["actor"]["trail"], len(TILES)),
            auxiliary_features=inputs.auxiliary_features.to(get_compute_dtype(self.actor.device)),
        )
        self._decision = self._decision._replace(inputs=inputs)

    def _validate_state(self, state: State) -> None:
        """Check all but the actor's arrays, which `Actor.restore` checks."""
        templates = to_arrays(self.state())
        del templates["actor"]
        inputs, saved_inputs = templates["decision"]["percepts"], state["decision"]["percepts"]
        inputs["tiles"] = adapt_tile_template(inputs["tiles"], saved_inputs["tiles"])
        for name, template in templates.items():
            validate_tree(f"collector/{name}", state[name], template)
        envs: Any = self.envs.unwrapped
        problems = envs.get_host_engine().problems
        for key, expected in zip(
            REWARD_MACHINE_KEYS, (problems.edges, problems.literals), strict=True
        ):
            if not np.array_equal(state["machines"][key], expected):
                raise ValueError(f"collector/machines/{key} differs from the saved environments'")
        arrays = state["decision"] | saved_inputs
        tile_count = len(TO_BASE_TILE) - count_newer_tiles(state["actor"]["trail"], len(TILES))
        for name, count in (("actions", NUM_ACTIONS), ("tiles", tile_count)):
            array = arrays[name]
            validate_bounded_array(
                f"decision/{name}", array, array.shape, array.dtype, 0, count - 1
            )
        last_states = problems.edges.max((1, 2), initial=ACCEPT)
        if ((arrays["state"] < 0) | (arrays["state"] > last_states)).any():
            raise ValueError(
                "decision/state: expected states of the saved reward machines, from 0 to "
                f"{last_states}, got {arrays['state']}"
            )

    def _select_actions(self, is_first: Array) -> None:
        self._memory_before = self.actor.memory
        self._decision = self.actor.select_actions(self._observations, is_first)


def _compute_episode_indices(was_reset: Tensor) -> Tensor:
    """Return each step's episode index: ongoing episodes first, then the rest in start order."""
    is_first = torch.cat([torch.ones_like(was_reset[:1]), was_reset[:-1]])
    episode_numbers = is_first.flatten().cumsum(0).view_as(is_first) * is_first
    return episode_numbers.cummax(0).values - 1
