"""`gym-atlas show`: render a problem or a contact sheet."""

from itertools import islice
from pathlib import Path

from gym_atlas.baselines.cli.episode_player import open_window
from gym_atlas.baselines.cli.problem_selection import ProblemSelection, get_single_problem
from gym_atlas.rendering import contact_sheet, picture, save_png
from gym_atlas.storage.files import write_atomically
from gym_atlas.utils import validation

_MAX_SHEET_PROBLEMS = 1024


def main(selection: ProblemSelection, out: Path | None = None, limit: int = 144) -> None:
    """Draw a problem, or a contact sheet of a set.

    Args:
        selection: The problems to draw.
        out: A .png file, or a .dot file for one problem's task. Without it, a window opens.
        limit: The maximum number of problems on a contact sheet.
    """
    suffix = (
        validation.validate_choice("--out's suffix", out.suffix.lower(), (".png", ".dot"))
        if out
        else None
    )
    limit = validation.validate_integer("--limit", limit, 1, _MAX_SHEET_PROBLEMS)
    problems = selection.load()
    if len(problems) == 1 or suffix == ".dot":
        problem = get_single_problem(problems, "a .dot file")
        print(problem, problem.task.describe(), sep="\n")
        frame = picture(problem)
    else:
        sheet_problems = {name: problems[name] for name in islice(problems, limit)}
        print(f"{len(sheet_problems)} of {len(problems)} problems")
        frame = contact_sheet(sheet_problems)

    if out is None:
        window = open_window(frame)
        while window.wait_for_key() not in (None, "escape", "q"):
            pass
        window.close()
        return
    if suffix == ".dot":
        write_atomically(out, problem.task.to_dot().encode())
    else:
        save_png(frame, out)
    print(f"wrote {out}")
