"""Prints each dependency of jaxent, scikit-learn included, pinned to its declared minimum."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["sklearn"]:
    print(requirement.replace(">=", "=="))
