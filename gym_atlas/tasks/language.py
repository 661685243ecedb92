"""The parser of the task language (`language.lark`). Its errors give the line and the column."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher, get_close_matches
from functools import cache, reduce
from importlib.resources import files
from typing import Any

import lark

from gym_atlas.tasks.composition import TaskComposer, TaskState
from gym_atlas.tasks.decision_diagrams import DecisionDiagram, DiagramManager
from gym_atlas.tasks.edges import Edge
from gym_atlas.tasks.propositions import NAMES, decode_literal, encode_literal
from gym_atlas.utils import validation

MAX_LENGTH = 20_000
MAX_DEPTH = 100

_END = "$END"
_EXCERPT_LENGTH = 60  # characters shown on each side of an error
_KEYWORDS = ("then", "and", "or", "not", "avoid", "until", "any_order", "order")
_PHRASE_END = re.compile(rf"[^\w -]|\b({'|'.join(_KEYWORDS)})\b")
_NAME_WORDS = {word for name in NAMES for word in name.split("_")}
_MIN_SIMILARITY = 0.7  # between a misspelt word and a suggestion
# The tokens that errors list as expected. Alternative spellings are omitted.
_TOKEN_DESCRIPTIONS = {
    "NAME": "a proposition",
    **{word.upper(): repr(word) for word in _KEYWORDS},
    "LPAR": "'('",
    "COMMA": "','",
    "RPAR": "')'",
    _END: "the end",
}
_CONDITION_REQUIRED_MESSAGES = {
    "conjunction": "'and' joins conditions on one step; to do several tasks, use any_order(a, b)",
    "negation": "'not' takes a condition on one step, not a task; see 'avoid X until Y'",
    "avoidance": "what is avoided must be a condition on one step, not a task",
}


def parse_task(text: str) -> list[Edge]:
    """Compile `text` in the task language to the edges of a deterministic reward machine."""
    if not isinstance(text, str):
        raise ValueError(f"a task is text such as 'front_ball then front_key', got {text!r}")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the task has {len(text)} characters, past the limit of {MAX_LENGTH}")
    return _TaskCompiler("\n".join(text.removeprefix("\ufeff").splitlines())).compile_edges()


@cache
def _load_parser() -> lark.Lark:
    grammar = files("gym_atlas.tasks").joinpath("language.lark").read_text(encoding="utf-8")
    return lark.Lark(grammar, parser="lalr", lexer="basic", propagate_positions=True)


def _suggest_name(token: str, remaining_text: str) -> str:
    """Suggest a correction for an unknown name, whose words may be reordered or space-separated."""
    if keywords := get_close_matches(token, _KEYWORDS, 1, _MIN_SIMILARITY):
        return f"; did you mean {keywords[0]!r}?"
    phrase = re.sub("[ _-]+", "_", _PHRASE_END.split(remaining_text)[0].strip())
    intended_words = Counter(
        match
        for word in phrase.split("_")
        for match in get_close_matches(word, _NAME_WORDS, 1, _MIN_SIMILARITY)
    )
    if not intended_words:
        return "; propositions look like 'front_ball_red', 'carrying_key' and 'next_ball_door'"

    def count_differing_words(name: str) -> int:
        words = name.split("_")
        shared_count = sum(min(count, words.count(word)) for word, count in intended_words.items())
        return len(words) + intended_words.total() - 2 * shared_count

    min_difference = min(map(count_differing_words, NAMES))
    nearest = [name for name in NAMES if count_differing_words(name) == min_difference]
    best = max(nearest, key=lambda name: SequenceMatcher(None, phrase, name).ratio())
    return f"; did you mean {best!r}?"


class _TaskCompiler:
    """Compiles each node of a task's parse tree to a single-step condition or to a task."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.diagrams = DiagramManager()
        self.composer = TaskComposer(self.diagrams)
        self.unsatisfiable_positions: list[int] = []  # start offsets of unsatisfiable subtasks

    def compile_edges(self) -> list[Edge]:
        if self.text.lstrip().startswith("- "):
            message = "a task cannot start with '- ': remove a bullet, or write 'not' to negate"
            raise self._create_error(self.text.index("-"), message)
        tree = self._parse_tree()
        task = self._convert_to_task(tree, self._compile_node(tree, 0))
        if not task.can_finish:
            raise self._create_error(self.unsatisfiable_positions[0], "this can never be done")
        with self._add_error_location(tree):
            return self.composer.build_edges(task)

    def _parse_tree(self) -> Any:
        parser: Any = _load_parser().parse_interactive(self.text)
        end = 0
        try:
            for token in parser.iter_parse():
                # A misspelt `not` lexes as a name, and the parser would report the next token.
                if token.type == "NAME" and "NAME" in parser.choices():
                    self._parse_proposition(token)
                end = token.end_pos or 0
            return parser.feed_eof()
        except lark.UnexpectedCharacters as error:
            raise self._create_syntax_error(error.pos_in_stream or 0, error.char) from None
        except lark.UnexpectedToken as error:
            position = end if error.token.type == _END else error.token.start_pos
            raise self._create_syntax_error(position, str(error.token)) from None

    def _compile_node(self, tree: Any, depth: int) -> DecisionDiagram | TaskState:
        if tree.data == "proposition":
            return self.diagrams.make_variable(self._parse_proposition(tree.children[0]))
        if depth == MAX_DEPTH:
            message = f"the task is nested past the limit of {MAX_DEPTH} levels"
            raise self._create_error(tree.meta.start_pos, message)
        operands = [(child, self._compile_node(child, depth + 1)) for child in tree.children]
        if tree.data == "parentheses":
            return operands[0][1]

        if tree.data in _CONDITION_REQUIRED_MESSAGES:
            for child, compiled in operands[:1] if tree.data == "avoidance" else operands:
                if isinstance(compiled, TaskState):
                    raise self._create_error(
                        child.meta.start_pos, _CONDITION_REQUIRED_MESSAGES[tree.data]
                    )
        diagrams, composer = self.diagrams, self.composer
        conditions = [compiled for _, compiled in operands if isinstance(compiled, DecisionDiagram)]
        with self._add_error_location(tree):
            if tree.data == "negation":
                return diagrams.apply_and_not(diagrams.always, conditions[0])
            if tree.data == "conjunction":
                return reduce(diagrams.apply_and, conditions)
            if tree.data == "choice" and len(conditions) == len(operands):
                return reduce(diagrams.apply_or, conditions)

        tasks = [
            self._convert_to_task(*operand)
            for operand in (operands[1:] if tree.data == "avoidance" else operands)
        ]
        with self._add_error_location(tree):
            if tree.data == "avoidance":
                return composer.build_avoid(conditions[0], tasks[0])
            if tree.data == "choice":
                return composer.build_choice(tasks)
            return (
                composer.build_sequence if tree.data == "sequence" else composer.build_any_order
            )(tasks)

    def _convert_to_task(self, tree: Any, compiled: DecisionDiagram | TaskState) -> TaskState:
        with self._add_error_location(tree):
            task = (
                compiled if isinstance(compiled, TaskState) else self.composer.build_reach(compiled)
            )
        if not task.can_finish:
            self.unsatisfiable_positions.append(tree.meta.start_pos)
        return task

    def _parse_proposition(self, token: lark.Token) -> str:
        try:
            return decode_literal(encode_literal(token))
        except ValueError:
            position = token.start_pos or 0
            hint = _suggest_name(
                token.lower(), self.text[position : position + _EXCERPT_LENGTH].lower()
            )
            message = f"unknown proposition {token[:_EXCERPT_LENGTH]!r}{hint}"
            raise self._create_error(position, message) from None

    def _create_syntax_error(self, position: int, actual: str) -> ValueError:
        # The failed parser has reduced rules that could have continued, so use a new one.
        parser: Any = _load_parser().parse_interactive(self.text[:position])
        parser.exhaust_lexer()
        accepted = parser.accepts()
        *others, last = [
            description for name, description in _TOKEN_DESCRIPTIONS.items() if name in accepted
        ]
        expected = f"{', '.join(others)} or {last}" if others else last
        hint = validation.format_suggestion(
            actual.lower(), [keyword for keyword in _KEYWORDS if keyword.upper() in accepted]
        )
        actual_description = repr(actual[:_EXCERPT_LENGTH]) if actual else "the end"
        return self._create_error(position, f"expected {expected}, got {actual_description}{hint}")

    @contextmanager
    def _add_error_location(self, tree: Any) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self._create_error(tree.meta.start_pos, str(error)) from None

    def _create_error(self, position: int, message: str) -> ValueError:
        *earlier_lines, before = self.text[:position].split("\n")
        after = self.text[position:].split("\n")[0]
        raw_excerpt = before[-_EXCERPT_LENGTH:] + after[:_EXCERPT_LENGTH]
        excerpt = "".join(
            character if character.isprintable() else " " for character in raw_excerpt
        )
        return ValueError(
            f"line {len(earlier_lines) + 1}, column {len(before) + 1}: {message}\n"
            f"  {excerpt}\n  {' ' * min(len(before), _EXCERPT_LENGTH)}^"
        )
