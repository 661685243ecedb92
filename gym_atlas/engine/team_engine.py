"""`TeamEngine`, the facade over the multi-agent kernels, and a problem source for teams."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gym_atlas.engine import cpu
from gym_atlas.engine.engine import Engine
from gym_atlas.engine.sources import ProblemSource
from gym_atlas.engine.state import EngineConfig, StepOutputs
from gym_atlas.engine.team import TeamState, begin_team_episode, observe_team, step_team
from gym_atlas.levels.level import Level
from gym_atlas.levels.tiles import FLOOR, RIGHT
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.tasks.packed import DEAD_DISTANCE
from gym_atlas.tasks.propositions import NUM_PROPOSITIONS
from gym_atlas.utils.jit import Array, bind_kernel

_MAX_ATTEMPTS = 2000
_PLACEHOLDER_POSE = 1, 1, RIGHT, FLOOR


class TeamEngine(Engine):
    """One environment with several agents in it. Outputs have a row for each agent."""

    def __init__(
        self, num_agents: int, limits: Limits, rules: EngineConfig, source: ProblemSource
    ) -> None:
        super().__init__(1, limits, rules, source)
        self.num_agents, self.team = num_agents, TeamState.create_empty(num_agents, rules)
        self._sampled_problem = ProblemBatch.create_empty(1, limits)
        self._alias_first_agent()
        # Loading a state observes before it sets the poses, so this pose must be inside any grid.
        self.set_poses(np.array([_PLACEHOLDER_POSE]))

    def reset_from_source(self, env_indices: Array, out: StepOutputs) -> None:
        self.source.fill_batch(self._sampled_problem, env_indices, self.streams)
        self.reset_to_problems(env_indices, self._sampled_problem, out)

    def reset_to_problems(
        self, env_indices: Array, problems: ProblemBatch, out: StepOutputs
    ) -> None:
        check_free_cells(problems, self.num_agents)
        self._start_episode(problems)
        self.write_outputs(out)

    def is_suitable(self, problem: ProblemBatch) -> bool:
        """Return whether the team fits in `problem` and has not succeeded or failed at reset.

        This starts an episode on the problem, replacing the current one.
        """
        if count_free_cells(problem).item() < self.num_agents:
            return False
        self._start_episode(problem)
        return bool(0 < self.env_states.status["distance"].item() < DEAD_DISTANCE)

    def write_outputs(self, out: StepOutputs) -> None:
        env_states = self.env_states
        out.rm_edges[:], out.rm_literals[:] = env_states.edges, env_states.literals
        out.rm_rewards[:] = env_states.shaped_rewards
        self._observe_team(env_states, self.team, self.rules, out)

    def evaluate_propositions(self, env_indices: Array) -> Array:
        truth_values = np.empty((self.num_agents, 1, NUM_PROPOSITIONS), np.bool_)
        for agent, agent_truth_values in zip(self.team.agents[:, None], truth_values, strict=True):
            cpu.evaluate_labels(
                self.env_states._replace(status=agent), env_indices, self.rules, agent_truth_values
            )
        return np.asarray(truth_values.any(axis=0))

    def get_poses(self) -> Array:
        """Return a row for each agent: x, y, direction and carried tile."""
        agents, margin = self.team.agents, self.rules.margin
        y, x = np.divmod(agents["position"], self.rules.stride)
        return np.array([x - margin, y - margin, agents["direction"], agents["pocket"]]).T

    def check_poses(self, grid: Array, poses: Array) -> None:
        """Raise ValueError if `poses`, possibly from an untrusted file, are invalid in `grid`."""
        if len(poses) != self.num_agents:
            raise ValueError(f"saved with {len(poses)} agents, not {self.num_agents}")
        if len({level.position for level in _create_levels(grid, poses)}) < self.num_agents:
            raise ValueError("two of the saved agents have the same position")

    def set_poses(self, poses: Array) -> None:
        """Set the agents from a result of `get_poses`. Call `write_outputs` before stepping."""
        agents, margin = self.team.agents, self.rules.margin
        x, y, agents["direction"], agents["pocket"] = poses.T
        agents["position"] = (y + margin) * self.rules.stride + x + margin

    def get_levels(self) -> list[Level]:
        """Return one `Level` per agent: the current grid with that agent's pose."""
        return _create_levels(
            self.snapshot_problems(self.env_indices).problem(0).level.grid, self.get_poses()
        )

    def _start_episode(self, problem: ProblemBatch) -> None:
        self.problems.put(self.env_indices, problem)
        self._begin_team(self.env_states, self.problems, self.team, self.rules)

    def _alias_first_agent(self) -> None:
        """Make `env_states.status` a view of the first agent's record, as its readers expect."""
        self.env_states = self.env_states._replace(status=self.team.agents[:1])

    @cached_property
    def step_team(self) -> Callable[..., Any]:
        """The kernel `team.step_team`, bound to this engine's argument types."""
        out = self._create_example_outputs()
        return bind_kernel(step_team, self.env_states, self.team, self.env_indices, self.rules, out)

    @cached_property
    def _begin_team(self) -> Callable[..., Any]:
        return bind_kernel(
            begin_team_episode, self.env_states, self.problems, self.team, self.rules
        )

    @cached_property
    def _observe_team(self) -> Callable[..., Any]:
        return bind_kernel(
            observe_team, self.env_states, self.team, self.rules, self._create_example_outputs()
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not hasattr(TeamEngine, name)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._alias_first_agent()  # a copied view is no longer a view


class TeamFilteredSource:
    """Rejection-samples from another source until each row is suitable for a team."""

    def __init__(
        self, source: ProblemSource, num_agents: int, limits: Limits, rules: EngineConfig
    ) -> None:
        self.source, self._validation_engine = source, TeamEngine(num_agents, limits, rules, source)

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        for row in rows[:, None]:
            for _ in range(_MAX_ATTEMPTS):
                self.source.fill_batch(batch, row, streams)
                if self._validation_engine.is_suitable(batch.take(row)):
                    break
            else:
                raise ValueError(
                    f"none of {_MAX_ATTEMPTS:,} sampled problems had free cells for "
                    f"num_agents={self._validation_engine.num_agents} "
                    "and something left for them to do: "
                    "choose fewer agents, fewer objects, more rooms or longer tasks"
                )


def count_free_cells(problems: ProblemBatch) -> Array:
    """Count each problem's start cells: the floor, and a doorway that the first agent is in."""
    is_floor, headers = problems.grids == FLOOR, problems.headers
    is_in_doorway = ~is_floor[np.arange(problems.size), headers["y"], headers["x"]]
    return np.asarray(is_floor.sum(axis=(1, 2)) + is_in_doorway)


def check_free_cells(problems: ProblemBatch, num_agents: int) -> None:
    """Raise ValueError if any of `problems` has fewer than `num_agents` free cells."""
    if (min_free_cells := count_free_cells(problems).min()) < num_agents:
        raise ValueError(f"a level has only {min_free_cells} free cells, too few for {num_agents=}")


def _create_levels(grid: Array, poses: Array) -> list[Level]:
    return [
        Level(grid, (x, y), direction, carried_tile)
        for x, y, direction, carried_tile in poses.tolist()
    ]
