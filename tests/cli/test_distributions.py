from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import shared

DIE_ARGUMENTS = ("--values", "1,2,3,4,5,6", "--target", "9/2")
DIE_PROBS = [0.0543531678, 0.0787715456, 0.1141599772, 0.1654468031, 0.2397744404, 0.3474940658]


@pytest.fixture
def die_path(run_cli):
    rows = zip(
        ["007", "NA", "=1+1", "[b]", "$x^", "f"], range(1, 7), [0, 1, 0, 0, 1, 2], strict=True
    )
    path = Path("die.csv")
    path.write_text("Name,Face,probability\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    return path


def get_probabilities(result):
    """Return the last column of the table of states."""
    return [list(state.values())[-1] for state in result.json["states"]]


def test_all_input_forms_give_the_same_distribution(run_cli, die_path):
    Path("targets.csv").write_text("Targets\n\nFEATURE;Target\n face ;4,5\n")
    for arguments in [
        DIE_ARGUMENTS,
        (die_path, "--target", "FACE=4.5"),
        (die_path, "--targets", "targets.csv"),
        (die_path, "--target", "4.5", "--ignore", "name,probability"),
        (die_path, "--counts", "probability", "--features", "face", "--ignore", "name"),
    ]:
        result = run_cli("fit", *arguments, "--json")
        if "--counts" in arguments:
            assert result.json["features"][0]["mean"] == pytest.approx(19 / 4)
        else:
            assert get_probabilities(result) == pytest.approx(DIE_PROBS)


def test_output_preserves_input_columns_and_labels(run_cli, die_path):
    arguments = ("--target", "face=4.5", "--label", "name", "-o", "out.csv", "--plot", "out.png")
    assert "[b]" in run_cli("fit", die_path, *arguments).stdout
    output_frame = pd.read_csv("out.csv", keep_default_na=False)
    assert list(output_frame.Name[:3]) == ["007", "NA", "'=1+1"]
    assert list(output_frame.probability) == [0, 1, 0, 0, 1, 2]
    assert list(output_frame.probability_2) == pytest.approx(DIE_PROBS)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("missing.csv --target x=1", 2, "missing.csv"),
        ("die.csv", 2, "--target"),
        ("die.csv --target pips=1", 2, "no column 'pips'"),
        ("die.csv --target face=4,5", 2, "not '4,5'"),
        ("die.csv --target face=1e99999999", 2, "needs a number"),
        ("die.csv --target face=4 --target FACE=5", 2, "more than once"),
        ("die.csv --target 4", 2, "one target for each feature"),
        ("die.csv --counts probability", 2, "line 3, column 'Name'"),
        ("die.csv --target face=4 --solver fast", 2, "no solver 'fast'"),
        ("die.csv --target face=4 -o ./die.csv", 2, "overwrite the input"),
        ("die.csv --target face=4 --plot die.csv", 2, "overwrite the input"),
        ("die.csv --target face=4 -o none/out.csv", 2, "none/out.csv: there is no"),
        ("die.csv --target face=4 -o out.csv --plot out.doc", 2, "must end in"),
        ("die.csv --target face=7 -o out.csv", 3, "'Face', 7"),
        ("die.csv --target face=4 --solver gis --max-steps 2 -o out.csv", 4, "--solver newton"),
    ],
)
def test_failure_reports_exit_code_and_cause_and_writes_no_file(
    run_cli, die_path, arguments, exit_code, message
):
    original_bytes = die_path.read_bytes()
    result = run_cli("fit", *arguments.split())
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert message in result.stderr
    assert list(Path().iterdir()) == [die_path]
    assert die_path.read_bytes() == original_bytes


def test_unnamed_column_is_rejected_as_a_feature(run_cli):
    Path("rows.csv").write_text(",face,seen\n0,1,2\n1,5,3\n2,6,1\n")
    result = run_cli("fit", "rows.csv", "--counts", "seen")
    assert result.exit_code == 2
    assert "--ignore 'column 1'" in result.stderr


def test_rate_reports_eigenvalues_and_writes_plot(run_cli):
    gis, iis = run_cli(
        "rate", *DIE_ARGUMENTS, "--solver", "gis,iis", "--json", "--plot", "rate.svg"
    ).json
    assert [gis["eigenvalue"], iis["eigenvalue"]] == pytest.approx([0.914882, 0.898077], abs=1e-6)
    assert Path("rate.svg").exists()


def test_compare_observed_rate_matches_prediction(run_cli):
    (row,) = run_cli("compare", *DIE_ARGUMENTS, "--solver", "gis", "--json", "-o", "out.tsv").json
    assert row["observed_rate"] == pytest.approx(row["predicted_rate"], abs=1e-4)
    assert pd.read_csv("out.tsv", sep="\t").steps[0] == row["steps"]


def test_rate_explains_slow_gis_on_bradypus_and_newton_converges(run_cli):
    model = (
        shared.get_path("data/species/bradypus.csv"),
        "--counts",
        "presence",
        "--ignore",
        "ecoreg",
    )
    stdout = run_cli("rate", *model).stdout
    assert all(word in stdout for word in ("tmp6190_ann", "widest feature is h_dem", "Newton"))
    fitted = run_cli("fit", *model, "--json").json
    assert fitted["entropy"] == pytest.approx(6.1467331547, abs=1e-6)
    assert fitted["steps"] < 20


def test_exact_reports_digits_polynomials_and_ml_degree(run_cli):
    result = run_cli(
        "exact", *DIE_ARGUMENTS, "--digits", 20, "--ml-degree", "--system", "dual", "--json"
    ).json
    assert result["states"][0]["probability"] == "0.054353167826491518069"
    assert result["minimal_polynomials"][0] == [41472, -89856, 76896, -31872, 5990, -243]
    assert result["ml_degree"]["value"] == 5
    assert "root of 41472*p^5 - 89856*p^4" in run_cli("exact", *DIE_ARGUMENTS).stdout
    assert run_cli("exact", *DIE_ARGUMENTS[:3], "6.000000000000000000001").exit_code == 3


def test_exact_reads_decimals_exactly(run_cli):
    Path("coin.csv").write_text("side;weight\n0;0,1\n1;0,7\n")
    result = run_cli("exact", "coin.csv", "--prior", "weight", "--target", "0.1", "--json")
    assert get_probabilities(result) == ["9/10", "1/10"]


def test_exact_fits_cells_missing_from_the_input(run_cli):
    Path("table.csv").write_text("a,b,count\nx,u,3\nx,v,1\ny,u,2\n")
    result = run_cli("exact", "table.csv", "--margin", "a", "--margin", "b", "--moves", "--json")
    assert get_probabilities(result) == ["5/9", "1/9", "5/18", "1/18"]
    assert np.abs(result.json["moves"]).tolist() == [[1, 1, 1, 1]]


def test_exact_prints_digits_after_timeout(run_cli):
    result = run_cli("exact", *DIE_ARGUMENTS, "--budget", 1e-9)
    assert result.exit_code == 4
    assert "0.05435316782649" in result.stdout
    assert run_cli("exact", *DIE_ARGUMENTS, "--budget", 0).exit_code == 0
