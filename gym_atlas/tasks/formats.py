"""Reading and writing reward machines in the ATLAS authors' YAML format."""

import math
import re
import warnings
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

import yaml

from gym_atlas.storage.files import MAX_TEXT_BYTES
from gym_atlas.storage.yaml_tree import Node, hash_document, parse_yaml
from gym_atlas.tasks.edges import (
    ACCEPT,
    MAX_LITERALS,
    MAX_REWARD,
    START,
    Edge,
    get_state_name,
    normalise_edges,
)
from gym_atlas.tasks.graph import find_live_states
from gym_atlas.tasks.hierarchy import Call, HierarchyMachine, check_calls, flatten_hierarchy
from gym_atlas.tasks.propositions import decode_literal, encode_literal
from gym_atlas.utils import validation

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NO_CALL = "leaf"
_DASHES = "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}"
_NUMBERED_STATE = re.compile(r"u(0|[1-9][0-9]{0,8})")

# The published task `unlocking_sequence` defines a state twice, and its authors' loader keeps the
# last definition. Their results depend on that.
_TASK_WITH_REPEATED_KEY = "34fdb0857494c9fe87d64591c4bafd3499f82d1f8d83f289ff3e44fe5eeec338"


def read_yaml(text: str, origin: str) -> tuple[Edge, ...]:
    """Parse a reward machine or a hierarchy of them into flat edges in normal form."""
    has_known_repeated_key = hash_document(text) == _TASK_WITH_REPEATED_KEY
    document = parse_yaml(text, origin, allow_repeated_keys=has_known_repeated_key)
    fields = document.get_versioned_fields(["root", "transitions"], ["alphabet"])

    nodes = fields["transitions"].get_entries()
    root = fields["root"].get_lowercase_text()
    if root not in nodes:
        raise fields["root"].create_error(
            f"the root {root!r} is not among the transitions' machines"
        )
    if _NO_CALL in nodes and root != _NO_CALL and nodes[_NO_CALL].get_entries():
        raise nodes[_NO_CALL].create_error(
            f"'call: {_NO_CALL}' calls nothing, so rename this machine"
        )
    machines = {name: _parse_machine(node, nodes) for name, node in nodes.items()}
    check_calls(machines)
    with fields["transitions"].add_error_location():
        edges = normalise_edges(flatten_hierarchy(machines, root))
    # Only a warning, since such a reward machine can be built and saved.
    if START not in find_live_states(edges):
        warnings.warn(
            f"{origin}, line {nodes[root].line}: no edges lead from u0 to uA, so this task can "
            "never be done. Is a state misspelt, or the file truncated?",
            stacklevel=3,
        )
    return edges


def write_yaml(edges: Sequence[Edge]) -> str:
    """Return the YAML for flat `edges`, which must be in normal form."""
    states: dict[str, Any] = {get_state_name(START): {}}
    for source, group in groupby(edges, key=lambda edge: edge.source):
        outgoing = list(group)
        ranks = [_get_firing_rank(edge.target) for edge in outgoing if edge.literals]
        targets = states[get_state_name(source)] = {}
        for position, edge in enumerate(outgoing):
            entry: dict[str, Any] = {"call": _NO_CALL, "formula": list(edge.literals)}
            if ranks != sorted(ranks):
                entry["priority"] = position
            pair = targets.setdefault(
                get_state_name(edge.target), {"edges": [], "reward": edge.reward}
            )
            pair["edges"].append(entry)
    text: str = yaml.dump(
        {"root": "m0", "transitions": {"m0": states}}, Dumper=_DUMPER, sort_keys=False
    )
    if len(text) > MAX_TEXT_BYTES:  # it could not be loaded again
        raise ValueError(
            f"as YAML, this machine is past the limit of {MAX_TEXT_BYTES // 2**20} MiB a file: "
            "save_problems can write it"
        )
    return text


def _get_firing_rank(target: int) -> float:
    """Return an edge's sort key: edges fire in order of target, with the accepting state last."""
    return math.inf if target == ACCEPT else target


def _parse_machine(node: Node, machine_names: Collection[str]) -> HierarchyMachine:
    machine = HierarchyMachine(calls={}, rewards={})
    for source_name, targets in node.get_entries().items():
        source = _parse_state(source_name, targets)
        if source == ACCEPT and targets.get_entries():
            raise targets.create_error("uA accepts, so no edge may leave it")

        ranked_calls: list[tuple[tuple[float, float], Call]] = []
        for target_name, pair in targets.get_entries().items():
            target = _parse_state(target_name, pair)
            fields = pair.get_fields(["edges", "reward"])
            machine.rewards[source, target] = _parse_number("a reward", fields["reward"])
            for edge in _get_list_items("edges", fields):
                priority, call = _parse_call(edge, target, machine_names)
                ranked_calls.append(((priority, _get_firing_rank(target)), call))
        machine.calls[source] = [call for _, call in sorted(ranked_calls, key=lambda pair: pair[0])]
    if START not in machine.calls:
        raise node.create_error("this reward machine has no start state u0")
    return machine


def _parse_call(node: Node, target: int, machine_names: Collection[str]) -> tuple[float, Call]:
    fields = node.get_fields(["formula"], ["call", "priority"])
    literals = tuple(_parse_literal(item) for item in _get_list_items("formula", fields))
    if len(literals) > MAX_LITERALS:
        raise node.create_error(
            f"{len(literals)} literals are past the limit of {MAX_LITERALS} an edge"
        )
    callee = fields["call"].get_lowercase_text() if "call" in fields else _NO_CALL
    if callee != _NO_CALL and callee not in machine_names:
        hint = validation.format_suggestion(callee, [_NO_CALL, *machine_names])
        raise fields["call"].create_error(f"call to unknown machine {callee!r}{hint}")
    priority = _parse_number("a priority", fields["priority"]) if "priority" in fields else 0.0
    return priority, Call(target, literals, None if callee == _NO_CALL else callee, node)


def _get_list_items(key: str, fields: dict[str, Node]) -> list[Node]:
    """Return the items of the list `fields[key]`. Null is an error: it may be a truncated list."""
    if fields[key].is_null:
        raise fields[key].create_error(f"{key!r} has no value: write [] for an empty list")
    if not isinstance(fields[key].value, list):
        raise fields[key].create_error(
            f"expected a list: write {key}: [...], or start each item with '- '"
        )
    return fields[key].get_items()


def _parse_state(name: str, node: Node) -> int:
    if name == "ua":
        return ACCEPT
    if not _NUMBERED_STATE.fullmatch(name):
        raise node.create_error(f"states are named u0, u1, ... and uA, got {name!r}")
    return START if name == "u0" else int(name[1:]) + 1


def _parse_literal(node: Node) -> str:
    name = node.get_text()
    try:
        return decode_literal(encode_literal(name))
    except ValueError as error:
        is_negation = name.lower().startswith(("not ", "not_", "!", "~", "¬", "- ", *_DASHES))
        raise node.create_error(
            "a literal is negated with -, as in -front_ball" if is_negation else str(error)
        ) from None


def _parse_number(name: str, node: Node) -> float:
    text = node.get_lowercase_text()
    try:
        return validation.validate_number(name, float(text), -MAX_REWARD, MAX_REWARD)
    except ValueError:
        raise node.create_error(
            f"{name} must be a number within ±{MAX_REWARD:g}, got {text!r}"
        ) from None
