"""Access to the reference cases and data, which are not part of the repository."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("JAXENT_SHARED", Path(__file__).parents[2] / "shared"))


def get_path(name):
    """Return the path of the shared file `name`, or skip the test if the file does not exist."""
    if not (ROOT / name).exists():
        pytest.skip(f"{name} is not under JAXENT_SHARED")
    return ROOT / name


def load_json(name, default=()):
    """Load a shared JSON file, or return `default` if it does not exist, so that tests skip."""
    return json.loads((ROOT / name).read_text()) if (ROOT / name).exists() else default
