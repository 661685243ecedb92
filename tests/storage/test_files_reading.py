"""A # in a name or in a grid never loses text silently."""

import os

import pytest

from gym_atlas import Level, load_problems

GRID = "# # # # #\n# > kr xr #\n{}\n# # # # #"


def format_list(*names):
    body = "  task: carrying_key\n  level: |\n    # # # #\n    # > kr #\n    # # # #\n"
    return "".join(f"- name: {name}\n{body}" for name in names)


def load_text(tmp_path, text):
    (tmp_path / "set.yaml").write_text(text, encoding="utf-8")
    return load_problems(tmp_path / "set.yaml")


def test_number_sign_is_preserved_in_a_name(tmp_path):
    expected = {
        "room #1": "room #1",
        "room #2": "room #2",
        "room #B": "room #B",
        "caf\xe9 #3 (hard) # a comment": "caf\xe9 #3 (hard)",
        "latch # 2 doors": "latch",
        "hall  #2 doors": "hall",
        "maze #a comment": "maze",
        '"quoted #1" #2': "quoted #1",
    }
    assert list(load_text(tmp_path, format_list(*expected))) == list(expected.values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_list("room # 1", "room # 2"), "line 7: .*first on line 1; .*'# 2' as a comment"),
        (format_list("room #left", "room"), "twice.*'#left' as a comment: quote"),
        (format_list("room #1", "room #1"), "'room #1' appears twice, first on line 1$"),
        (format_list("#left"), "empty; .*'#left' as a comment"),
        ("- name: a\n  task: at_goal\n  level_path: room #1.yaml", "'#1.yaml' as a comment"),
    ],
)
def test_an_error_names_the_comment_that_caused_it(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        load_text(tmp_path, text)


@pytest.mark.parametrize(
    "row",
    ["# ball . .", "# Ball . . .", "# bal . .", "# key ball .", "# kr door ob", "# ob ball ."],
)
def test_a_mistyped_row_is_not_a_comment(row):
    with pytest.raises(ValueError, match=r"row 3: .* could be a row or a comment"):
        Level.parse(GRID.format(row))


@pytest.mark.parametrize("comment", ["# the last row", "# kr opens xr", "# key", "# floor is ."])
def test_comment_between_rows_is_ignored(comment):
    assert Level.parse(GRID.format(comment)) == Level.parse(GRID.format(""))


def test_tabs_separate_cells_and_never_hide_a_row(tmp_path):
    text = format_list("a")
    assert load_text(tmp_path, text.replace("> kr", ">\tkr")) == load_text(tmp_path, text)
    for row in ("\t# . . #", "  \t# . . #"):
        with pytest.raises(ValueError, match="line 6"):
            load_text(tmp_path, text.replace("kr #\n", f"kr #\n{row}\n"))


def test_list_is_read_completely_from_a_pipe():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "w") as writer:
        writer.write(format_list("a", "b"))
    with os.fdopen(read_descriptor):
        assert list(load_problems(f"/dev/fd/{read_descriptor}")) == ["a", "b"]
