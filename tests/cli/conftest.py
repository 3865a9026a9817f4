import json
from typing import NamedTuple

import pytest

from jaxent.cli.app import run_command


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """The output of a successful command, parsed as strict JSON."""
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout, parse_constant=pytest.fail)


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs `jaxent` in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        exit_code = run_command(list(map(str, arguments)))
        return CommandResult(exit_code, *capsys.readouterr())

    return run
