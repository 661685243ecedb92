"""The `RewardMachine` type."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from gym_atlas.storage.files import PathLike, read_text, write_atomically
from gym_atlas.tasks import description, dot, formats
from gym_atlas.tasks.edges import ACCEPT, START, Edge, get_state_name, normalise_edges


@dataclass(frozen=True, init=False, repr=False)
class RewardMachine:
    """A task: a finite-state machine whose edges fire on propositions and give rewards.

    State 0 is the start state and state 1 is the accepting state. After each action, the first
    edge out of the current state whose literals all hold fires. Other states keep their order but
    are renumbered consecutively. Instances are immutable, comparable and hashable.

    >>> print(RewardMachine([(0, 2, ["carrying_key"]), (2, 1, ["front_door", "-carrying_key"], 1)]))
    u0 -> u1: carrying_key
    u1 -> uA: front_door & -carrying_key (pays 1)

    Args:
        edges: `(source, target, literals, reward)` tuples in firing order. `literals` lists
            proposition names, with a leading `-` for negation. `reward` defaults to 0.

    Raises:
        ValueError: If an edge is malformed or leaves the accepting state, two edges between the
            same states have different rewards, or the reward machine exceeds the size limits.
    """

    edges: tuple[Edge, ...]

    def __init__(self, edges: Iterable[Edge | tuple[Any, ...]]) -> None:
        object.__setattr__(self, "edges", normalise_edges(edges))

    @property
    def num_states(self) -> int:
        """The number of states, including the start state and the accepting state."""
        return 1 + max([ACCEPT, *(max(edge.source, edge.target) for edge in self.edges)])

    @classmethod
    def chain(cls, *propositions: str) -> Self:
        """Create the task of satisfying each proposition in order. The last edge has reward 1.

        Args:
            *propositions: One or more proposition names, such as "carrying_key".

        Returns:
            The reward machine.

        Raises:
            ValueError: If there is no proposition, or a name is unknown.
        """
        if not propositions:
            raise ValueError("a chain needs at least one proposition, got none")
        states = [START, *range(ACCEPT + 1, ACCEPT + len(propositions)), ACCEPT]
        return cls(
            Edge(source, target, (proposition,), float(target == ACCEPT))
            for source, target, proposition in zip(states, states[1:], propositions, strict=False)
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Compile a task from the task language, which `docs/task-language.md` describes.

        >>> print(RewardMachine.parse("carrying_key then (front_door or front_ball)"))
        u0 -> u1: carrying_key
        u1 -> uA: front_door (pays 1)
        u1 -> uA: front_ball (pays 1)

        Args:
            text: The task's source text.

        Returns:
            The reward machine.

        Raises:
            ValueError: If `text` is invalid, unsatisfiable or too large. The message gives the line
                and the column.
        """
        from gym_atlas.tasks import language  # deferred, since it imports lark

        return cls(language.parse_task(text))

    @classmethod
    def from_yaml(cls, text: str, *, origin: str = "task") -> Self:
        """Parse the ATLAS authors' YAML format. A hierarchy is flattened.

        Args:
            text: The YAML document.
            origin: The name of the document in error messages.

        Returns:
            The reward machine.

        Raises:
            ValueError: If `text` is not a valid reward machine.
        """
        return cls(formats.read_yaml(text, origin))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the YAML file at `path`, as `from_yaml` does.

        Args:
            path: The input file.

        Returns:
            The reward machine.

        Raises:
            ValueError: If the file is unreadable or is not a valid reward machine.
        """
        return cls.from_yaml(read_text(path), origin=str(path))

    def to_yaml(self) -> str:
        """Return the reward machine in the ATLAS authors' YAML format.

        Raises:
            ValueError: If the text would exceed the file size that `load` accepts.
        """
        return formats.write_yaml(self.edges)

    def save(self, path: PathLike) -> None:
        """Write `to_yaml()` to the file at `path`, atomically.

        Args:
            path: The output file.
        """
        write_atomically(path, self.to_yaml().encode())

    def describe(self) -> str:
        """Return a description of the task, as one English sentence.

        >>> RewardMachine.chain("front_ball", "carrying_key_red").describe()
        'Face a ball, then pick up a red key.'
        """
        return description.describe_task(self.edges)

    def to_dot(self) -> str:
        """Return the state graph in Graphviz's DOT format."""
        return dot.write_dot(self.edges)

    def __str__(self) -> str:
        return "\n".join(
            f"{get_state_name(source)} -> {get_state_name(target)}: "
            f"{' & '.join(literals) or 'waiting'}" + (f" (pays {reward:g})" if reward else "")
            for source, target, literals, reward in self.edges
        )

    def __repr__(self) -> str:
        return f"RewardMachine({[tuple(edge) for edge in self.edges]})"
