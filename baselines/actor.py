"""Step-by-step inference: `Actor` for rollouts, and `Policy` for evaluation."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gym_atlas.utils.extras import explain_missing_extra

with explain_missing_extra("baselines"):
    import torch
    from torch import Tensor

from gym_atlas.baselines.encoder.graphs import GraphBatch
from gym_atlas.baselines.encoder.modules import TaskEmbeddings
from gym_atlas.baselines.memory.grid_map.route_features import GridMap
from gym_atlas.baselines.memory.validation import validate_bounded_array
from gym_atlas.baselines.memory.visit_memory import VisitMemory
from gym_atlas.baselines.networks.base import Agent, NetworkInputs, get_compute_dtype
from gym_atlas.storage.states import State
from gym_atlas.utils.extras import require_extra
from gym_atlas.utils.jit import Array

REWARD_MACHINE_KEYS = ("rm_edges", "rm_literals")


class ActorOutput(NamedTuple):
    """The network inputs, sampled actions, their log-probabilities and the values of one step."""

    inputs: NetworkInputs
    actions: Tensor
    log_probabilities: Tensor
    values: Tensor


class Actor:
    """Selects actions for a vector environment. The graph network runs once per new problem.

    Args:
        agent: The network.
        num_envs: The number of sub-environments.
        seed: The seed for sampling actions.
        gpu: The environment's GPU, or None on the CPU. On a GPU, observations are tensors.

    Attributes:
        array_module: NumPy or torch, whichever the environment's arrays belong to.
    """

    def __init__(self, agent: Agent, num_envs: int, seed: int = 0, gpu: Any = None) -> None:
        self.agent, self.device, self._gpu = agent, agent.device, gpu
        self.array_module: Any = np if gpu is None else torch
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.visit_memory = _create_visit_memory(
            num_envs, agent.view_size, agent.config.route_feature_count, gpu
        )
        self.chart = GridMap(num_envs, gpu) if agent.config.chart else None
        self.memory = torch.zeros(num_envs, agent.config.memory, device=self.device)
        self._dtype = get_compute_dtype(self.device)
        self._env_indices = torch.arange(num_envs, device=self.device)
        # Cached embeddings, in row `state * num_envs + env_index`.
        self._tasks = TaskEmbeddings(torch.empty(0), torch.empty(0))

    @torch.no_grad()
    def select_actions(self, observations: Mapping[str, Array], is_first: Array) -> ActorOutput:
        """Update the memories, and sample an action per sub-environment.

        Args:
            observations: The vector environment's dict observations.
            is_first: A bool array of shape `(num_envs,)`, true where an episode starts.

        Returns:
            The network inputs, the actions, their log-probabilities and the values.
        """
        (reset_indices,) = self.array_module.where(is_first)
        if len(reset_indices):
            self.encode_tasks(observations, reset_indices)
        origins = self.visit_memory.expand_map()
        if origins is not None and self.chart is not None:
            self.chart.expand_map(origins)
        memory_outputs = self.visit_memory.record_observation(observations, is_first)
        if self.chart is not None:
            self.chart.add_route_features(observations, self.visit_memory.view, *memory_outputs)
        tiles, features = map(self.to_tensor, memory_outputs)
        state = self.to_tensor(observations["rm_state"])
        fields = tiles, features.to(self._dtype), self._env_indices, state, self.to_tensor(is_first)
        inputs = NetworkInputs(*(field[None] for field in fields))
        rows = self._get_task_rows(self._env_indices, state)
        (log_policy,), (values,), self.memory = self.agent(self._tasks, rows, inputs, self.memory)

        uniform_samples = torch.rand(len(tiles), generator=self.generator, device=self.device)
        actions = (log_policy.T[:-1].exp().cumsum(0) < uniform_samples).sum(0)
        self.visit_memory.record_actions(self.to_env_array(actions))
        return ActorOutput(inputs, actions, log_policy.gather(1, actions[:, None])[:, 0], values)

    @torch.no_grad()
    def encode_tasks(self, observations: Mapping[str, Array], env_indices: Array) -> None:
        """Compute and cache the reward machine embeddings of `env_indices`."""
        graph = GraphBatch.from_padded(
            *(self.to_tensor(observations[key][env_indices]) for key in REWARD_MACHINE_KEYS)
        )
        tasks = self.agent.encode_tasks(graph, torch.arange(len(graph.state), device=self.device))
        tasks = tasks.to(self._dtype)
        row_count = (int(graph.state.max()) + 1) * len(self._env_indices)
        if row_count > len(self._tasks.state_embeddings):
            self._tasks = TaskEmbeddings(
                *map(partial(_grow_rows, row_count=row_count), self._tasks, tasks)
            )
        rows = self._get_task_rows(self.to_tensor(env_indices)[graph.machine_index], graph.state)
        for cached, embeddings in zip(self._tasks, tasks, strict=True):
            cached[rows] = embeddings

    def state(self) -> State:
        """Return the memories and the random state, for a checkpoint."""
        return {
            "trail": self.visit_memory.state(),
            "chart": {} if self.chart is None else self.chart.state(),
            "memory": self.memory,
            "rng": self.generator.get_state(),
        }

    def restore(self, state: State) -> None:
        """Validate and load a saved state.

        Args:
            state: A result of `state()`.

        Raises:
            ValueError: If an array has the wrong shape, dtype or range.
        """
        self.visit_memory.restore(state["trail"])
        if self.chart is not None:
            shape = tuple(self.visit_memory.visit_state.visited_at.shape)
            validate_bounded_array("chart/cells", state["chart"]["cells"], shape, np.uint8)
            self.chart.restore(state["chart"])
        validate_bounded_array(
            "actor/memory", state["memory"], tuple(self.memory.shape), np.float32
        )
        self.memory = state["memory"].to(self.device)
        self.generator.set_state(state["rng"])

    def to_tensor(self, array: Any) -> Tensor:
        """Convert an array of the environment to a tensor on the agent's device."""
        return torch.as_tensor(array, device=self.device)

    def to_env_array(self, tensor: Tensor) -> Any:
        """Convert a tensor to the environment's array type: the inverse of `to_tensor`."""
        return tensor.numpy(force=True) if self._gpu is None else tensor.to(self._gpu.device)

    def _get_task_rows(self, env_indices: Tensor, states: Tensor) -> Tensor:
        return states * len(self._env_indices) + env_indices


class Policy:
    """An agent as a stateful callable, `policy(observations, is_first)`, that samples actions.

    Args:
        agent: The network, such as one from `load_agent`.
        seed: The seed for sampling actions.
    """

    def __init__(self, agent: Agent, seed: int = 0) -> None:
        self.agent, self.seed = agent, seed
        self._actor: Actor | None = None
        self._batch_signature: tuple[int, type] | None = None

    def __call__(self, observations: Mapping[str, Array], is_first: Any) -> Any:
        """Sample an action for each sub-environment of a vector environment.

        Args:
            observations: The batched Dict observations.
            is_first: A bool array of shape `(num_envs,)` that marks the observations that start
                an episode. For an environment on a GPU, a tensor.

        Returns:
            The int64 actions of shape `(num_envs,)`: a tensor if `is_first` is one, else an array.
        """
        batch_signature = len(is_first), type(is_first)
        if self._actor is None or batch_signature != self._batch_signature:
            gpu = None
            if isinstance(is_first, Tensor):
                require_extra("cuda")
                from gym_atlas.cuda.gpu import open_gpu

                gpu = open_gpu(f"cuda:{is_first.device.index or 0}")
            self._actor, self._batch_signature = (
                Actor(self.agent, len(is_first), self.seed, gpu),
                batch_signature,
            )
        return self._actor.to_env_array(self._actor.select_actions(observations, is_first).actions)


def _create_visit_memory(
    num_envs: int, view_size: int, extra_feature_count: int, gpu: Any
) -> VisitMemory:
    if gpu is None:
        return VisitMemory(num_envs, view_size, extra_feature_count)
    from gym_atlas.baselines.memory.cuda_visit_memory import (
        CudaVisitMemory,  # imported lazily, since it needs the cuda extra
    )

    return CudaVisitMemory(num_envs, view_size, gpu, extra_feature_count)


def _grow_rows(tensor: Tensor, template: Tensor, row_count: int) -> Tensor:
    return torch.cat(
        [tensor.to(template), template.new_zeros(row_count - len(tensor), *template.shape[1:])]
    )
