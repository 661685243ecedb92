"""The task language, compared with a direct interpreter, and English and DOT output."""

import random
import re
import subprocess
import sys

import pytest

from gym_atlas import RewardMachine
from gym_atlas.problems.batch import Limits
from gym_atlas.tasks import description
from gym_atlas.tasks.propositions import NAMES

A, B, C, D = ATOMS = ["front_ball", "carrying_key", "next_ball_key", "front_door_open"]
parse = RewardMachine.parse


def sample_condition(rng, depth):
    if depth == 0 or rng.random() < 0.6:
        return rng.choice(ATOMS)
    kind = rng.choice(["not", "and", "or"])
    return kind, *(sample_condition(rng, depth - 1) for _ in range(1 if kind == "not" else 2))


def sample_task(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return "when", sample_condition(rng, 2)
    kind = rng.choice(["then", "or", "avoid", "any_order"])
    if kind == "avoid":
        return kind, sample_condition(rng, 1), sample_task(rng, depth - 1)
    return kind, *(sample_task(rng, depth - 1) for _ in range(rng.choice([2, 2, 3])))


def format_task(tree):
    if isinstance(tree, str):
        return tree
    kind, operands = tree[0], [format_task(operand) for operand in tree[1:]]
    forms = {"when": "{}", "not": "not {}", "avoid": "(avoid {} until {})"}
    if kind in forms:
        return forms[kind].format(*operands)
    return (
        f"{kind}({', '.join(operands)})"
        if kind == "any_order"
        else f"({f' {kind} '.join(operands)})"
    )


def evaluate_condition(tree, labels):
    if isinstance(tree, str):
        return tree in labels
    values = [evaluate_condition(operand, labels) for operand in tree[1:]]
    return {"not": not values[0], "and": all(values), "or": any(values)}[tree[0]]


def advance_task(tree, labels):
    """Return the remaining task after one step: a tree, "done" or "failed"."""
    kind, *operands = tree
    if kind == "when":
        return "done" if evaluate_condition(operands[0], labels) else tree
    if kind == "avoid":
        remaining = advance_task(operands[1], labels)
        if remaining == "done":
            return remaining
        return (
            "failed"
            if remaining == "failed" or evaluate_condition(operands[0], labels)
            else (kind, operands[0], remaining)
        )
    if kind == "then":
        remaining = advance_task(operands[0], labels)
        if remaining == "done":
            return (kind, *operands[1:]) if operands[1:] else remaining
        return remaining if remaining == "failed" else (kind, remaining, *operands[1:])
    after = [advance_task(operand, labels) for operand in operands]
    if kind == "or":
        active = [operand for operand in after if operand != "failed"]
        return "done" if "done" in after else (kind, *active) if active else "failed"
    if "failed" in after:
        return "failed"
    remaining = [old if new == "done" else new for old, new in zip(operands, after, strict=True)]
    if "done" in after:
        del remaining[after.index("done")]
    return (kind, *remaining) if remaining else "done"


def step_reward_machine(reward_machine, state, labels):
    for source, target, literals, reward in reward_machine.edges:
        if source == state and all(
            (literal.lstrip("-") in labels) != (literal[0] == "-") for literal in literals
        ):
            return target, reward
    return state, 0


def is_accepted(text, *steps):
    reward_machine, state = parse(text), 0
    for labels in steps:
        state, _ = step_reward_machine(reward_machine, state, labels.split())
    return state == 1


@pytest.mark.parametrize("seed", range(4))
def test_reward_machines_agree_with_a_direct_interpreter(seed):
    rng = random.Random(seed)
    outcomes = set()
    for _ in range(40):
        tree = sample_task(rng, 2)
        try:
            reward_machine = parse(format_task(tree))
        except ValueError as error:
            assert "can never be done" in str(error)
            reward_machine = RewardMachine([])
        for _ in range(20):
            remaining, state = tree, 0
            for _ in range(12):
                labels = {atom for atom in ATOMS if rng.random() < 0.35}
                remaining = advance_task(remaining, labels)
                state, reward = step_reward_machine(reward_machine, state, labels)
                assert (remaining == "done") == (state == 1) == reward, format_task(tree)
                if remaining in ("done", "failed"):
                    assert all(edge.source != state for edge in reward_machine.edges), format_task(
                        tree
                    )
                    outcomes.add(remaining)
                    break
    assert outcomes == {"done", "failed"}


@pytest.mark.parametrize("names", [[A], [A, "front_square_red"], [A, A, B, A], NAMES[:500]])
def test_then_makes_a_chain(names):
    assert parse(" then ".join(names)) == RewardMachine.chain(*names)


def test_choice_does_not_commit_to_a_branch():
    assert is_accepted(f"({A} then {B}) or ({C} then {D})", A, C, D)
    assert is_accepted(f"({A} then {B}) or ({C} then {D})", A, C, B)
    assert not is_accepted(f"({A} then {B}) or ({C} then {D})", A, D)
    assert is_accepted(f"({A} then {B}) or ({A} then {C})", A, C)
    assert is_accepted(f"any_order({A} then {B}, {A} then {C})", A, C, B)


def test_simultaneous_propositions_resolve_as_documented():
    assert is_accepted(f"avoid {A} until {B}", f"{A} {B}")
    assert not is_accepted(f"avoid {A} until ({B} then {C})", f"{A} {B}", C)
    assert not is_accepted(f"{A} then {B}", f"{A} {B}")
    assert is_accepted(f"any_order({A}, {B})", f"{A} {B}", B)
    assert not is_accepted(f"any_order({A}, {B})", f"{A} {B}", A)


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        (f"{A} or not {B} and {C} then {D}", f"({A} or ((not {B}) and {C})) then {D}"),
        (f"avoid {A} until {B} or {C} then {D}", f"(avoid {A} until ({B} or {C})) then {D}"),
        (f"({A} then {B}) or ({C} then {B})", f"{A} or {C} then {B}"),
        (f"\ufeff# first\r\nFront_Ball\rTHEN # now\n\t{B} # last", f"{A} then {B}"),
        (f"-{A} and not not {B}", f"not {A} and {B}"),
        ("next_key_ball then front_box_gray", "next_ball_key then front_square_grey"),
        *(
            (f"{keyword}({A}, {B},)", f"any_order({A}, {B})")
            for keyword in ["any order ", "Any-Order", "anyorder", "in any\norder", "in_any_order"]
        ),
    ],
)
def test_equivalent_texts_parse_to_equal_tasks(text, equivalent):
    assert parse(text) == parse(equivalent)


@pytest.mark.parametrize(
    "text",
    [
        f"any_order({A}, {B}, {C})",
        f"({A} then {B}) or ({C} then {D})",
        f"avoid {D} until any_order({A}, {B}) then {C}",
        " or ".join(NAMES[:12]),
    ],
)
def test_common_tasks_fit_the_default_spaces(text):
    reward_machine, limits = parse(text), Limits()
    assert reward_machine.num_states <= limits.max_states
    assert len(reward_machine.edges) <= limits.max_edges
    assert max(len(edge.literals) for edge in reward_machine.edges) <= limits.max_literals


@pytest.mark.parametrize(
    ("text", "line", "column", "expected_message"),
    [
        ("", 1, 1, "expected a proposition"),
        ("front_ball then # what?", 1, 16, "got the end"),
        ("front_ball\n  then frnt_key", 2, 8, "did you mean 'front_key'"),
        ("front_locked_red_door", 1, 1, "did you mean 'front_door_red_locked'"),
        ("front ball then front_key", 1, 1, "did you mean 'front_ball'"),
        ("front_key then Red_Ball", 1, 16, "did you mean 'front_ball_red'"),
        ("go to the red ball", 1, 1, "did you mean 'front_ball_red'"),
        ("carying_key_bleu", 1, 1, "did you mean 'carrying_key_blue'"),
        ("next_bal_red_key_blue", 1, 1, "did you mean 'next_ball_red_key_blue'"),
        ("win", 1, 1, "propositions look like 'front_ball_red'"),
        ("front_ball thn front_key", 1, 12, "did you mean 'then'"),
        ("avod front_ball until front_key", 1, 1, "did you mean 'avoid'"),
        ("(front_ball", 1, 12, "expected 'then', 'and', 'or' or ')'"),
        ("front_ball & front_key", 1, 12, "got '&'"),
        (f"{A} and ({B} then {C})", 1, 16, "use any_order"),
        (f"not ({B} then {C})", 1, 5, "not a task"),
        (f"avoid ({B} then {C}) until {A}", 1, 7, "not a task"),
        (f"{A} then {B} and not {B}", 1, 17, "can never be done"),
    ],
)
def test_errors_give_the_line_and_the_column(text, line, column, expected_message):
    with pytest.raises(ValueError, match=re.escape(expected_message)) as error:
        parse(text)
    message, excerpt, caret = str(error.value).split("\n")
    assert message.startswith(f"line {line}, column {column}: ")
    assert (excerpt, caret) == ("  " + text.split("\n")[line - 1], " " * (column + 1) + "^")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "a task is text"),
        (" " * 20_001, "characters"),
        ("(" * 2000 + A + ")" * 2000, "nested"),
        ("not " * 2000 + A, "nested"),
        (" or ".join(NAMES[:65]), "more than 64 propositions"),
        (" then ".join([A] * 1024), "1024 states"),
        (" and ".join(f"({NAMES[i]} or {NAMES[i + 1]})" for i in range(0, 60, 2)), "4096 edges"),
        (" or ".join(f"({NAMES[i]} then {NAMES[i + 1]})" for i in range(0, 60, 2)), "operations"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_task_past_a_limit_raises(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def test_importing_the_package_does_not_import_lark():
    code = "import sys, gym_atlas; assert 'lark' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("task", "sentence"),
    [
        ("front_ball then carrying_key_red", "Face a ball, then pick up a red key."),
        ("next_ball_door_red_open", "See a ball next to an open red door."),
        (f"not {B} and {A} or {D}", "Face a ball while carrying no key or face an open door."),
        (f"not {B}", "Carry no key."),
        (f"avoid {A} until {B}", "Avoid facing a ball until you carry a key."),
        ([(0, 2, [A]), (0, 1, [B])], "Avoid facing a ball until after you carry a key."),
        (
            f"any_order({A}, {B}) then {D}",
            "Face a ball and pick up a key in any order, then face an open door.",
        ),
        (
            [(0, 2, [A]), (0, 3, [B]), (2, 1, [D]), (3, 1, [A])],
            "Either face a ball and then face an open door, or pick up a key and then face a ball "
            "(whichever you begin first).",
        ),
        (
            [(0, 2, [B]), (2, 2, [A]), (2, 0, [f"-{B}"]), (2, 1, [D]), (2, 3, [C])],
            "From stage 1, follow the first rule that applies at each step: in stage 1, go to "
            "stage 2 if you carry a key; in stage 2, stay if you face a ball, else go to stage 1 "
            "if you carry no key, else finish if you face an open door, else fail if you see a "
            "ball next to a key.",
        ),
        ([(0, 0, [], -1), (0, 1, [A]), (0, 0, [B], -1), (2, 1, [C])], "Face a ball."),
        ([(0, 2, [A]), (2, 0, [B])], "The task cannot be completed."),
        ([], "The task cannot be completed."),
    ],
)
def test_describe_returns_the_expected_sentence(task, sentence):
    assert (parse(task) if isinstance(task, str) else RewardMachine(task)).describe() == sentence


def test_description_is_one_sentence_of_bounded_length():
    rng = random.Random(0)
    longest = sorted(NAMES, key=len)[-3:]
    objects = {word for name in NAMES for word in name.split("_")}
    for _ in range(500):
        edges = [
            (
                rng.choice([0, 2, 3, 4]),
                rng.randrange(5),
                [rng.choice(["", "-"]) + literal for literal in names],
            )
            for names in rng.choices([longest, [A], [B]], k=rng.randint(1, 8))
        ]
        sentence = RewardMachine(edges).describe()
        assert re.fullmatch(r"[A-Z][^.]+\.", sentence)
        assert len(sentence) <= description.get_max_description_length(len(edges), 3)
        assert set(re.findall("[a-z]+", sentence.lower())) <= objects.union(description.WORDS)


def test_a_long_chain_is_described():
    assert RewardMachine.chain(*[A] * 1023).describe().count("then") == 1022


def test_to_dot_writes_the_expected_graph():
    reward_machine = RewardMachine([(0, 2, [A, f"-{B}"]), (0, 1, [B], 1), (0, 0, [], -0.5)])
    assert reward_machine.to_dot().splitlines() == [
        "digraph task {",
        "  rankdir=LR;",
        "  node [shape=circle];",
        "  start [shape=point];",
        "  u0;",
        "  uA [shape=doublecircle];",
        "  u1 [style=dashed];",
        "  start -> u0;",
        '  u0 -> u1 [label="1. front_ball & -carrying_key"];',
        r'  u0 -> uA [label="2. carrying_key\npays 1"];',
        r'  u0 -> u0 [label="waiting\npays -0.5"];',
        "}",
    ]
