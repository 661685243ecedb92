"""Print `name==floor` for each requirement of the given extras, or of the core if none is given."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
groups = [project["optional-dependencies"][extra] for extra in sys.argv[1:]]
for requirements in groups or [project["dependencies"]]:
    for requirement in requirements:
        print(re.split("[,;]", requirement)[0].replace(">=", "=="))
