"""The base class of the networks, with its configuration and inputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from gym_atlas.utils.extras import explain_missing_extra

with explain_missing_extra("baselines"):
    import torch
    from torch import Tensor

from gym_atlas.baselines.encoder.graphs import GraphBatch
from gym_atlas.baselines.encoder.modules import TaskEmbeddings
from gym_atlas.baselines.encoder.stored_module import StoredModule
from gym_atlas.baselines.memory.grid_map.route_features import NUM_ROUTE_FEATURES
from gym_atlas.baselines.networks import precision
from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.utils.settings import Flag, Range, validate_settings

_Size = Annotated[int, Range(2, 2**13)]


@dataclass(frozen=True)
class AgentConfig:
    """The network architecture and its layer sizes."""

    width: _Size = 128
    """Units in the layer that encodes the view."""
    head_width: _Size = 96
    """Units in the layers before the policy and the value."""
    memory: _Size = 48
    """Units in the recurrent layer."""
    graph_width: _Size = 32
    """Units per reward machine state in the graph network."""
    graph_depth: _Size = 4
    """Rounds of message passing."""
    network: Literal["reference", "paper"] = "reference"
    """The reference network, or the ATLAS paper's, where `width` counts convolution channels."""
    lookahead: Flag = True
    """If false, the agent observes only the outgoing edges of its reward machine state."""
    chart: Flag = False
    """Build a grid map from the observations, and input the routes to the task's objects."""

    def __post_init__(self) -> None:
        if self.chart and (self.network != "reference" or not self.lookahead):
            raise ValueError(
                "the chart needs the reference network with lookahead, got "
                f"network={self.network!r} and lookahead={self.lookahead!r}: set chart to false"
            )
        validate_settings(AgentConfig, vars(self))

    @property
    def route_feature_count(self) -> int:
        """The number of auxiliary features that the grid map adds."""
        return NUM_ROUTE_FEATURES if self.chart else 0


class NetworkInputs(NamedTuple):
    """The network's inputs for a sequence of steps. Each shape starts with `(steps, num_envs)`."""

    tiles: Tensor
    auxiliary_features: Tensor
    machine_index: Tensor  # an index into the rollout's reward machines
    state: Tensor
    is_first: Tensor


class Agent(StoredModule, ABC):
    """A recurrent actor-critic, with a graph network over the reward machine."""

    def __init__(self, config: AgentConfig, view_size: int) -> None:
        super().__init__()
        self.config, self.view_size = config, view_size

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    def encode_tasks(self, graph: GraphBatch, node_indices: Tensor) -> TaskEmbeddings:
        """Return embeddings for `node_indices`. They can be reused for a whole episode."""
        return self.encode_graph(
            graph if self.config.lookahead else graph.remove_lookahead(), node_indices
        )

    def forward(
        self, tasks: TaskEmbeddings, rows: Tensor, inputs: NetworkInputs, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run the network over a sequence of steps.

        Args:
            tasks: The output of `encode_tasks`.
            rows: For each step and sub-environment, its row in `tasks`.
            inputs: The inputs of each step.
            memory: The recurrent state before the first step, `(num_envs, config.memory)`.

        Returns:
            Action log-probabilities `(steps, num_envs, NUM_ACTIONS)`, values `(steps, num_envs)`,
            and the recurrent state after the last step.
        """
        outputs, memory = self.compute_outputs(tasks, rows.flatten(), inputs, memory)
        outputs = outputs.movedim(2, 0).contiguous()  # a softmax is slow along a short last axis
        return outputs[:NUM_ACTIONS].log_softmax(0).movedim(0, 2), outputs[-1], memory

    @abstractmethod
    def encode_graph(self, graph: GraphBatch, node_indices: Tensor) -> TaskEmbeddings:
        """Run the graph network, and return embeddings for the nodes `node_indices`."""

    @abstractmethod
    def compute_outputs(
        self, tasks: TaskEmbeddings, rows: Tensor, inputs: NetworkInputs, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each step's logits followed by its value, and the final recurrent state."""

    @abstractmethod
    def get_hidden_weights(self) -> list[Tensor]:
        """Return the weight matrices of the hidden layers, for Muon to optimise."""


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a context manager in which matrix products use `get_compute_dtype(device)`."""
    is_enabled = get_compute_dtype(device) is torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=is_enabled)


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware has it; elsewhere it is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and precision.supports_fast_bfloat16()
    return torch.bfloat16 if is_native else torch.float32
