"""A pure-Python reference model of docs/teams.md. It shares no logic with the engine."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from cases import DROP, FORWARD, LEFT, PICK_UP, RIGHT, TOGGLE

from gym_atlas.levels.tiles import ENCODING

# An encoding is MiniGrid's (type, colour, state).
UNSEEN, EMPTY = (0, 0, 0), (1, 0, 0)
TYPES = {4: "door", 5: "key", 6: "ball", 7: "square"}
COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
DOOR, KEY, OPEN, CLOSED, LOCKED = 4, 5, 0, 1, 2
DIRECTION_OFFSETS = ((1, 0), (0, 1), (-1, 0), (0, -1))


def list_pattern_names(encoding):
    """Return every proposition pattern that matches `encoding`."""
    if encoding[0] not in TYPES:
        return []
    names = [TYPES[encoding[0]], f"{TYPES[encoding[0]]}_{COLOURS[encoding[1]]}"]
    state = ("open", "closed", "locked")[encoding[2]]
    return names + [f"{name}_{state}" for name in names if encoding[0] == DOOR]


def is_walkable(encoding):
    return encoding == EMPTY or (encoding[0], encoding[2]) == (DOOR, OPEN)


@dataclass
class Agent:
    cell: tuple
    direction: int
    pocket: tuple = EMPTY

    def get_relative_cell(self, ahead, right=0):
        (x, y), (dx, dy) = self.cell, DIRECTION_OFFSETS[self.direction]
        return x + ahead * dx - right * dy, y + ahead * dy + right * dx


class TeamModel:
    """The reference model. `events` counts each kind of interaction, for coverage checks."""

    def __init__(self, problem, size, view):
        level, self.edges, self.view = problem.level, problem.task.edges, view
        encodings = [tuple(code) for code in ENCODING.tolist()]
        self.grid = {(x, y): encodings[tile] for (y, x), tile in np.ndenumerate(level.grid)}
        self.events, self.state = Counter(), 0
        self.agents = [Agent(level.position, level.direction, encodings[level.pocket])]
        self.agents += [
            Agent(cell, level.direction) for cell in self._list_start_cells()[: size - 1]
        ]
        self._step_reward_machine()

    def step(self, actions):
        """Resolve every action against the pre-step state, then apply those that win their cell."""
        occupied, winners = {agent.cell: agent for agent in self.agents}, {}
        for agent, action in zip(self.agents, actions, strict=True):
            target = agent.get_relative_cell(1)
            if (effect := self._compute_effect(agent, action)) is None:
                continue
            if target in occupied:
                self.events["occupied", action] += 1
            elif target in winners:
                self.events["contested", action] += 1
            else:
                winners[target] = agent, effect
        for target, (agent, effect) in winners.items():
            agent.cell, agent.pocket, self.grid[target] = effect
        for agent, action in zip(self.agents, actions, strict=True):
            agent.direction = (agent.direction + {LEFT: -1, RIGHT: 1}.get(action, 0)) % 4
        return self._step_reward_machine()

    def image(self, agent):
        def get_visible_encoding(cell):
            return agent.pocket if cell == agent.cell else self.grid.get(cell, UNSEEN)

        return [
            [list(get_visible_encoding(cell)) for cell in column]
            for column in self._get_view_cells(agent)
        ]

    def teammates(self, agent):
        teammates_by_cell = {
            teammate.cell: [*teammate.pocket[:2], (teammate.direction - agent.direction) % 4]
            for teammate in self.agents
            if teammate is not agent
        }
        return [
            [teammates_by_cell.get(cell, [0, 0, 0]) for cell in column]
            for column in self._get_view_cells(agent)
        ]

    def labels(self, agent):
        """Return the propositions true for `agent`, with each `next` in both operand orders."""
        labels = {
            f"front_{name}" for name in list_pattern_names(self.grid[agent.get_relative_cell(1)])
        }
        labels |= {f"carrying_{name}" for name in list_pattern_names(agent.pocket)}
        cells = [
            cell for column in self._get_view_cells(agent) for cell in column if cell != agent.cell
        ]
        names_by_cell = {
            cell: names
            for cell in cells
            if (names := list_pattern_names(self.grid.get(cell, UNSEEN)))
        }
        for (x, y), first_names in names_by_cell.items():
            second_names = [
                name
                for dx, dy in DIRECTION_OFFSETS
                for name in names_by_cell.get((x + dx, y + dy), [])
            ]
            labels |= {f"next_{first}_{second}" for first in first_names for second in second_names}
        return labels

    def _get_view_cells(self, agent):
        return [
            [
                agent.get_relative_cell(self.view - 1 - y, x - self.view // 2)
                for y in range(self.view)
            ]
            for x in range(self.view)
        ]

    def _list_start_cells(self):
        origin = self.agents[0].cell
        distances, frontier, distance = {}, {origin}, 0
        while frontier:
            distances |= dict.fromkeys(frontier, distance)
            neighbours = {
                (x + dx, y + dy) for x, y in frontier for dx, dy in DIRECTION_OFFSETS
            } - set(distances)
            frontier, distance = (
                {cell for cell in neighbours if is_walkable(self.grid[cell])},
                distance + 1,
            )

        def get_sort_key(cell):
            x, y = cell
            return (
                cell not in distances,
                distances.get(cell, abs(x - origin[0]) + abs(y - origin[1])),
                y,
                x,
            )

        floor = (
            cell for cell, encoding in self.grid.items() if encoding == EMPTY and cell != origin
        )
        return sorted(floor, key=get_sort_key)

    def _compute_effect(self, agent, action):
        """Return the agent's new (cell, carried object, front encoding), or None for a no-op."""
        kind, colour, state = front = self.grid[agent.get_relative_cell(1)]
        if action == FORWARD and is_walkable(front):
            return agent.get_relative_cell(1), agent.pocket, front
        if action == PICK_UP and agent.pocket == EMPTY and kind in TYPES and kind != DOOR:
            return agent.cell, front, EMPTY
        if action == DROP and agent.pocket != EMPTY and front == EMPTY:
            return agent.cell, EMPTY, agent.pocket
        can_toggle = kind == DOOR and (state != LOCKED or agent.pocket == (KEY, colour, 0))
        if action == TOGGLE and can_toggle:
            return agent.cell, agent.pocket, (DOOR, colour, CLOSED if state == OPEN else OPEN)
        return None

    def _step_reward_machine(self):
        def satisfies_edge(labels, edge):
            return all(
                (name.lstrip("-") in labels) != name.startswith("-") for name in edge.literals
            )

        views, self_loop_reward = [self.labels(agent) for agent in self.agents], 0.0
        for edge in (edge for edge in self.edges if edge.source == self.state):
            is_satisfied_by_one = any(satisfies_edge(view, edge) for view in views)
            if edge.literals and satisfies_edge(set().union(*views), edge):
                self.events["fired" if is_satisfied_by_one else "fired together"] += 1
                self.state = edge.target
                return edge.reward
            self.events["held back by another"] += bool(edge.literals) and is_satisfied_by_one
            self_loop_reward = edge.reward if edge.target == edge.source else self_loop_reward
        return self_loop_reward
