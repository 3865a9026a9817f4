import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxent.cli import printing
from jaxent.cli.app import run_command
from jaxent.cli.exit_codes import report_error
from jaxent.errors import Advice, ConvergenceError

COMMANDS_WITH_EXAMPLES = ["fit", "rate", "compare", "ipf", "rake", "exact"]
HELP_ARGUMENTS = [[], ["demo"], ["monitor"], *([name] for name in COMMANDS_WITH_EXAMPLES)]


def test_help_avoids_heavy_imports_and_cache_is_private(tmp_path):
    script = (
        "import os, sys; from jaxent.cli import main; "
        f"assert not any(main([*c, '--help']) for c in {HELP_ARGUMENTS}); "
        "assert not {'jax', 'jaxtyping', 'pandas', 'numpy', 'matplotlib'} & set(sys.modules); "
        "print(os.environ['JAX_COMPILATION_CACHE_DIR'])"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    stdout = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    cache_directory = Path(stdout.splitlines()[-1])
    assert cache_directory.is_relative_to(tmp_path)
    assert cache_directory.stat().st_mode & 0o077 == 0
    assert stdout.count("Examples:") == len(COMMANDS_WITH_EXAMPLES)


def test_demo_reports_probabilities_rates_and_errors(run_cli):
    result = run_cli("demo", "--json").json
    assert [result["die"][0][name] for name in ("gis", "iis", "newton")] == pytest.approx(
        [0.0543531678] * 3
    )
    for row in result["solvers"][:2]:
        assert row["predicted rate"] == pytest.approx(row["observed rate"], abs=1e-4)
    unmeasured, measured = result["monitor"]
    assert measured["error"] < unmeasured["error"]
    assert "0.914882" in run_cli("demo").stdout


def test_table_escapes_markup_and_json_has_no_nan(capsys):
    printing.print_table({"[bold]name": ["[red]:smile:\x1b[2J"], "value": [np.nan]})
    stdout = capsys.readouterr().out
    assert "[bold]name" in stdout
    assert r"[red]:smile:\x1b[2J" in stdout
    printing.print_json({"values": np.array([np.nan, np.inf, 1.5])})
    assert "".join(capsys.readouterr().out.split()) == '{"values":[null,null,1.5]}'


def test_os_error_is_reported_in_one_line(capsys):
    assert report_error(PermissionError(13, "Permission denied", "out.csv")) == 2
    assert capsys.readouterr().err == "Error: out.csv: Permission denied\n"


def test_advice_is_formatted_as_options_and_reason_is_unchanged(capsys):
    advice = Advice("Try {solver}, or raise {max_steps}.", {"solver": "newton", "max_steps": None})
    assert report_error(ConvergenceError("The feature 'max_steps' is slow.", advice=advice)) == 4
    expected = "Error: The feature 'max_steps' is slow. Try --solver newton, or raise --max-steps."
    assert capsys.readouterr().err.strip() == expected


def test_usage_error_exits_with_code_2(run_cli):
    assert run_cli("fit", "--tol", "small").exit_code == 2


@pytest.mark.parametrize("name", ["directory.csv", "missing/out.csv", "out.pdf"])
@pytest.mark.parametrize("subcommand", ["fit", "compare", "ipf", "rake", "exact"])
def test_unwritable_output_is_reported_before_input_is_read(tmp_path, capsys, subcommand, name):
    (tmp_path / "directory.csv").mkdir()
    (tmp_path / "empty.csv").touch()
    inputs = [str(tmp_path / "empty.csv")] * (2 if subcommand == "ipf" else 1)
    assert run_command([subcommand, *inputs, "-o", str(tmp_path / name)]) == 2
    assert f"Cannotwrite{tmp_path / name}:" in "".join(capsys.readouterr().err.split())
