"""The space of ATLAS problems for a team of agents."""

from typing import Any

import numpy as np

from gym_atlas.engine.state import EngineConfig
from gym_atlas.engine.team_engine import TeamEngine, check_free_cells
from gym_atlas.envs.team.env import make_team_source
from gym_atlas.planner import NO_PLAN
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.records import Draws
from gym_atlas.wrappers.spaces.atlas import AtlasSpace, to_problem_batch
from gym_atlas.wrappers.spaces.base import EditSettings
from gym_atlas.wrappers.spaces.environment import Settings


class TeamSpace(AtlasSpace):
    """An `AtlasSpace` of the problems that fit a team and have not already ended at reset.

    Its planner still plans for one agent.

    Args:
        num_agents: The team size.
        *arguments: The arguments of `AtlasSpace`.
        **keywords: Its keyword arguments.
    """

    def __init__(self, num_agents: int, *arguments: Any, **keywords: Any) -> None:
        self.num_agents = validation.validate_integer("num_agents", num_agents, 1)
        super().__init__(*arguments, **keywords)

    def _apply_rules(self, rules: EngineConfig) -> None:
        super()._apply_rules(rules)
        self._source = make_team_source(self._source, self.config, self.rules, self.num_agents)
        self._validation_engine = TeamEngine(self.num_agents, self.limits, self.rules, self._source)

    def draw(self, n: int, rng: np.random.Generator) -> Draws:
        draws = super().draw(n, rng)
        # A user-supplied problem that a single agent cannot solve may be solvable by a team.
        plan_lengths = draws.tickets["plan_length"]
        plan_lengths[plan_lengths == NO_PLAN] = self.planner.max_steps
        return draws

    def get_settings(self) -> Settings:
        return super().get_settings() | {"num_agents": self.num_agents}

    def _apply_edits(
        self, problems: Array, edits: EditSettings, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        children, applied_edits = super()._apply_edits(problems, edits, rng)
        is_rejected = ~self._find_playable(children)
        children[is_rejected], applied_edits[is_rejected] = problems[is_rejected], 0
        return children, applied_edits

    def _find_playable(self, problems: Array) -> Array:
        rows = range(len(problems))
        return np.array(
            [
                self._validation_engine.is_suitable(to_problem_batch(problems[row : row + 1]))
                for row in rows
            ],
            np.bool_,
        )

    def _validate_result(self, problems: Any, method: str) -> Array:
        array = super()._validate_result(problems, method)
        if method == "sample" and self._has_custom_sample and len(array):
            check_free_cells(to_problem_batch(array), self.num_agents)
        return array
