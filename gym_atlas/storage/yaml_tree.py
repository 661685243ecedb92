"""A YAML parse tree of strings with line numbers, so that every error can give its location.

`yaml.safe_load` would drop the line numbers, silently keep the last of two equal keys, and expand
aliases without bound.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

import yaml

from gym_atlas.utils import validation

MAX_NESTING = 32
MAX_NODES = 500_000
CHARACTERS_PER_NODE = 100  # otherwise, aliases of one long scalar would count as one node each
FORMAT_VERSION = 1

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null")
_EXCERPT_LENGTH = 60
_MAX_COMMENT_LINES = 8
_TRAILING_COMMENT = re.compile(r"\s+#.*")
# The rest of a name such as `room #1 (hard)` or `room #B`, up to a real comment.
_NUMBER_SUFFIX = re.compile(r" #(\d.*?|[^\W\d]\d*)(?=\s#\s|\s\s|$)")
# YAML reports these errors some lines after their cause.
_LATE_DETECTED_ERRORS = ("could not find expected ':'", "found unexpected end of stream")


@dataclass(slots=True)
class Node:
    """A scalar (`str`), a sequence (`list`) or a mapping (`dict`, with keys in lower case).

    Attributes:
        size: Its contribution to `MAX_NODES`.
        height: The number of nesting levels below it.
        is_plain: Whether it is an unquoted scalar, which may represent a number or a boolean.
        has_folded_comment: Whether YAML joined one of its lines that has a # to the next.
        trailing_comment: The comment after an unquoted scalar, with its leading space.
        comments_below: (line number, text) of the first blank or comment lines after a `|` block.
    """

    value: Any
    origin: str
    line: int
    size: int = 1
    height: int = 0
    is_plain: bool = False
    has_folded_comment: bool = False
    trailing_comment: str = ""
    comments_below: tuple[tuple[int, str], ...] = ()

    def create_error(self, message: str, lines_down: int = 0) -> ValueError:
        """Return a ValueError located `lines_down` lines below the start of this node."""
        return ValueError(f"{self.origin}, line {self.line + lines_down}: {message}")

    @contextmanager
    def add_error_location(self) -> Iterator[None]:
        """Add this node's origin and line to any ValueError raised in the block."""
        try:
            yield
        except ValueError as error:
            raise self.create_error(str(error)) from None

    @property
    def is_null(self) -> bool:
        return isinstance(self.value, str) and self.value.strip().lower() in _NULLS

    def get_text(self) -> str:
        """Return a scalar as it was written."""
        if not isinstance(self.value, str):
            raise self.create_error("expected a single value, not a list or a mapping")
        return self.value

    def get_name(self) -> str:
        """Return a scalar that is a name. In `room #1`, the # is a number sign, not a comment."""
        suffix = _NUMBER_SUFFIX.match(self.trailing_comment)
        return (self.get_text() + (suffix[0] if suffix else "")).strip()

    def format_comment_hint(self) -> str:
        """Return an error message suffix for a scalar that a comment may have truncated."""
        comment = self.trailing_comment.strip()[:_EXCERPT_LENGTH]
        return comment and f"; YAML reads {comment!r} as a comment: quote the value to include it"

    def get_lowercase_text(self) -> str:
        """Return a scalar in lower case, without the space around it."""
        return self.get_text().strip().lower()

    def get_items(self) -> list["Node"]:
        """Return a sequence's items. Null counts as empty."""
        if not self.is_null and not isinstance(self.value, list):
            raise self.create_error("expected a list")
        return [] if self.is_null else list(self.value)

    def get_entries(self) -> dict[str, "Node"]:
        """Return a mapping's entries. Null counts as empty."""
        if not self.is_null and not isinstance(self.value, dict):
            raise self.create_error("expected a mapping of keys to values")
        return {} if self.is_null else dict(self.value)

    def get_fields(
        self, required: Collection[str], optional: Collection[str] = ()
    ) -> dict[str, "Node"]:
        """Return a mapping that has all the required keys and no unknown one."""
        entries = self.get_entries()
        for key, node in entries.items():
            if key not in required and key not in optional:
                with node.add_error_location():
                    validation.check_known_keys("key", [key], [*required, *optional])
        for key in required:
            if key not in entries:
                raise self.create_error(f"the key {key!r} is missing")
        return entries

    def get_versioned_fields(
        self, required: Collection[str], optional: Collection[str] = ()
    ) -> dict[str, "Node"]:
        """Like `get_fields`, for a whole document. `version` defaults to the first version."""
        self.check_version()
        return self.get_fields(required, [*optional, "version"])

    def check_version(self) -> None:
        """Raise ValueError if the document's `version` is not `FORMAT_VERSION`."""
        version = self.get_entries().get("version")
        if version is not None and version.get_lowercase_text().removesuffix(".0") != str(
            FORMAT_VERSION
        ):
            raise version.create_error(
                f"format version {version.get_lowercase_text()!r} is unknown: this release reads "
                f"version {FORMAT_VERSION}, so try a newer gym-atlas"
            )


def hash_document(text: str) -> str:
    """Hash a document, ignoring whitespace and letter case."""
    return hashlib.sha256(
        "".join(validation.validate_text(text).lower().split()).encode()
    ).hexdigest()


def parse_yaml(text: str, origin: str, *, allow_repeated_keys: bool = False) -> Node:
    """Parse one YAML document. `origin` names it in errors."""
    # YAML rejects the no-break spaces of web pages, and some trailing whitespace.
    lines = [
        line.rstrip() for line in validation.validate_text(text).replace("\xa0", " ").splitlines()
    ]
    text = "\n".join(lines) + "\n"
    if invalid_character := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line_index = text.count("\n", 0, invalid_character.start())
        raise _create_syntax_error(
            f"it cannot hold the character {invalid_character[0]!r}", origin, lines, line_index
        )
    try:
        return _TreeBuilder(text, lines, origin, allow_repeated_keys).build_document()
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if error.problem in _LATE_DETECTED_ERRORS else error.problem_mark
        raise _create_syntax_error(error.problem, origin, lines, mark.line if mark else 0) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise ValueError(f"{origin}: not valid YAML: {error}") from None


def _create_syntax_error(
    problem: str | None, origin: str, lines: list[str], line_index: int
) -> ValueError:
    line_index = min(line_index, len(lines) - 1)
    if lines[line_index].lstrip(" ").startswith("\t"):
        problem = "it is indented with spaces, not tabs"
    excerpt = lines[line_index][:_EXCERPT_LENGTH]
    return ValueError(f"{origin}, line {line_index + 1}: not valid YAML: {problem}, in {excerpt!r}")


def _check_depth(depth: int, node: Node) -> None:
    if depth > MAX_NESTING:
        raise node.create_error(f"nested deeper than the limit of {MAX_NESTING}")


class _TreeBuilder:
    def __init__(self, text: str, lines: list[str], origin: str, allow_repeated_keys: bool) -> None:
        self._events = yaml.parse(text, _LOADER)
        self._lines = lines
        self._origin = origin
        self._allow_repeated_keys = allow_repeated_keys
        self._anchors: dict[str, Node] = {}
        self._node_count = 0

    def build_document(self) -> Node:
        documents = (
            self._build_node(next(self._events), depth=0)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        )
        non_empty = (document for document in documents if document.value != "")
        first = next(non_empty, None)
        if first is None:
            raise ValueError(
                f"{self._origin}: expected one YAML document, found 0 "
                "(to YAML, a line that starts with # is a comment)"
            )
        if second := next(non_empty, None):
            raise second.create_error(
                "expected one YAML document, but another starts here, after ---"
            )
        return first

    def _build_node(self, event: Any, depth: int) -> Node:
        node = Node(None, self._origin, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise node.create_error(f"the alias {event.anchor!r} has no anchor before it")
            aliased = self._anchors[event.anchor]
            self._count_nodes(aliased.size, node)
            _check_depth(depth + aliased.height, node)
            return aliased
        _check_depth(depth, node)
        if event.tag and event.tag.startswith("!"):  # `! front_ball` would lose its negation
            raise node.create_error(
                f"YAML reads {event.tag!r} as a tag; to negate, write -front_ball"
            )

        nodes_before = self._node_count
        self._count_nodes(1, node)
        if isinstance(event, yaml.ScalarEvent):
            node.value, node.is_plain = event.value, not event.style
            node.has_folded_comment = "#" in event.value and self._has_folded_comment(event)
            node.trailing_comment = self._get_trailing_comment(event) if node.is_plain else ""
            node.comments_below = self._get_comments_below(event) if event.style == "|" else ()
            length = len(event.value) + sum(len(line) for _, line in node.comments_below)
            self._count_nodes(length // CHARACTERS_PER_NODE, node)
        else:
            is_sequence = isinstance(event, yaml.SequenceStartEvent)
            children = self._iterate_children(node, depth)
            node.value = list(children) if is_sequence else self._build_mapping(children)
        node.size = self._node_count - nodes_before
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _has_folded_comment(self, event: Any) -> bool:
        first, last = event.start_mark.line, event.end_mark.line
        lines = (
            self._lines[first + 1 : last] if event.style == ">" else self._lines[first : last + 1]
        )
        return event.style != "|" and any(
            "#" in line and next_line for line, next_line in pairwise(lines)
        )

    def _get_trailing_comment(self, event: Any) -> str:
        mark = event.end_mark
        line = self._lines[mark.line] if mark.line < len(self._lines) else ""
        comment = _TRAILING_COMMENT.match(line, mark.column)
        return comment[0] if comment else ""

    def _get_comments_below(self, event: Any) -> tuple[tuple[int, str], ...]:
        first = event.end_mark.line
        following_lines = enumerate(
            self._lines[first : first + _MAX_COMMENT_LINES], start=first + 1
        )
        return tuple(
            takewhile(lambda numbered_line: numbered_line[1].lstrip()[:1] in "#", following_lines)
        )

    def _iterate_children(self, parent: Node, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            child = self._build_node(event, depth + 1)
            parent.height = max(parent.height, child.height + 1)
            yield child

    def _build_mapping(self, children: Iterator[Node]) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for key in children:
            if (
                lowercase_key := key.get_lowercase_text()
            ) in entries and not self._allow_repeated_keys:
                raise key.create_error(f"the key {key.get_text()!r} appears twice")
            entries[lowercase_key] = value = next(children)
            value.line = min(value.line, key.line)  # errors should point at the key
        return entries

    def _count_nodes(self, node_count: int, node: Node) -> None:
        self._node_count += node_count
        if self._node_count > MAX_NODES:
            raise node.create_error(
                f"more than the limit of {MAX_NODES:,} values, aliases expanded"
            )
