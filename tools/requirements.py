"""Prints what building, running and the named extras of the Python package require, one to a line."""

import sys
from pathlib import Path

import tomllib

config = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
project = config["project"]
extras = [line for extra in sys.argv[1:] for line in project["optional-dependencies"][extra]]
print(*config["build-system"]["requires"], *project.get("dependencies", []), *extras, sep="\n")
