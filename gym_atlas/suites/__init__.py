"""The bundled suites, which `load_problems` takes by name."""

from pathlib import Path

SUITES_DIRECTORY = Path(__file__).parent

SKILLS = ("search", "unlocking", "unblocking", "arranging", "lookahead", "choice", "avoidance")
"""The groups of the challenge suite. Each is a list file in `SUITES_DIRECTORY`."""

CHALLENGES = {"challenge": SKILLS} | {f"challenge/{skill}": (skill,) for skill in SKILLS}
CAVES = {f"cave/{name}": name for name in ("training", "test", "edge", "hardcore")}
NAMES = ("validation", "cvar", *CHALLENGES, *CAVES)
