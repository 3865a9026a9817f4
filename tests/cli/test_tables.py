from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import shared

INPUT_FILES = {
    "long.csv": "region,age,count\nNA,young,1\nNA,old,1\n007,young,1\n007,old,1\n",
    "wide.csv": "Seed\n\nRegion;Young;Old\nNA;1,5;1,5\n007;1,5;1,5\n",
    "regions.csv": "REGION,Total\nna,10\n007,30\n",
    "ages.csv": "age,total\nyoung,4\nold,36\n",
    "both.csv": "variable,level,total\nregion,NA,10\nage,young,4\nregion,007,30\nage,old,36\n",
    "crossed.csv": "age,region,total\nyoung,NA,1\nold,NA,9\nyoung,007,3\nold,007,27\n",
    "short.csv": "age,total\nyoung,40\n",
    "duplicate.csv": "age,total\nyoung,4\nyoung,36\n",
    "cased.csv": "a,b,n\nx,u,3\nX,v,1\ny,u,2\ny,v,2\n",
    "summed.csv": "age,count\nyoung,1\nold,2\nTotal,4\n",
    "wrong_total.csv": "age,total\nyoung,4\nTotal,50\nold,36\n",
    "mixed.csv": "age,total\nyoung,10%\nold,36\n",
    "numeric.csv": "variable,level,total\ncount,,40%\n",
    "two_way.csv": "hair,brown,blue,Total\nblack,6,2,8\nblond,1,9,10\n",
    "fractions.csv": "age,total\nyoung,0.1\nold,0.9\n",
    "extra.csv": "region,age,count,id\nNA,young,1,1\nNA,old,1,2\n007,young,1,3\n007,old,1,4\n",
}
EXPECTED_CELLS = [1, 9, 3, 27]


@pytest.fixture(autouse=True)
def _write_input_files(run_cli):
    for name, text in INPUT_FILES.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    "margins", ["regions.csv ages.csv", "both.csv", "regions.csv fractions.csv --rescale"]
)
def test_ipf_and_rake_agree_for_each_margin_format(run_cli, margins):
    cells = run_cli("ipf", "long.csv", *margins.split(), "--json").json["cells"]
    assert [cell["fitted"] for cell in cells] == pytest.approx(EXPECTED_CELLS)
    assert [cell["region"] for cell in cells] == ["NA", "NA", "007", "007"]
    rake_result = run_cli("rake", "long.csv", *margins.split(), "--json").json
    assert rake_result["weights"] == pytest.approx(EXPECTED_CELLS)


@pytest.mark.parametrize(
    "text",
    [
        "age,total\nTotal,40\nyoung,4\nold,36\n",
        "age,total\nyoung,4\nold,36\nAll ages,40\n",
        "age,total\nyoung,10%\nold,90%\n",
        "age;Percent\nyoung;10,0 %\nold;90,0 %\nTotal;100 %\n",
        "age,2024\nyoung,9.99%\nold,89.91%\nTotal,99.9%\n",
        "variable,level,total\nage,young,4\nage,old,36\nage,Total,40\n",
        "variable,level,total\nTotal,,40\nage,young,4\nage,old,36\n",
        "variable,level,total\nage,young,4\nage,old,36\n,Subtotal,40\nTotal,Total,40\n",
        "variable,level,total\nage,young,4\nage,old,36\nage total,,40\n",
        "age,region,n\nyoung,NA,1\nyoung,007,3\nyoung,All,4\nold,NA,9\nold,007,27\nold,All,36\n",
    ],
)
@pytest.mark.parametrize("name", ["rake", "ipf"])
def test_margins_accept_total_rows_and_percentages(run_cli, name, text):
    Path("margin.csv").write_text(text)
    options = ["--rescale"] if "99.9%" in text else []
    result = run_cli(name, "long.csv", "regions.csv", "margin.csv", *options, "--json").json
    fitted = result.get("weights") or [cell["fitted"] for cell in result["cells"]]
    assert fitted == pytest.approx(EXPECTED_CELLS)


def test_rounded_percentages_are_normalised(run_cli):
    Path("sample.csv").write_text("x,y\na,u\nb,u\nc,u\n")
    Path("m.csv").write_text("variable,level,total\nx,a,33.3%\nx,b,33.3%\nx,c,33.3%\ny,u,100%\n")
    assert run_cli("rake", "sample.csv", "m.csv", "--json").json["weights"] == pytest.approx(
        [1 / 3] * 3
    )
    result = run_cli("rake", "sample.csv", "m.csv", "--population", 30, "--json").json
    assert result["weights"] == pytest.approx([10] * 3)


@pytest.mark.parametrize("label", ["All", "Total"])
@pytest.mark.parametrize("total", [30, 7])
def test_margin_keeps_total_label_that_is_a_level_of_the_sample(run_cli, label, total):
    Path("sample.csv").write_text(f"amount\nSome\n{label}\nNone\n")
    Path("m.csv").write_text(f"amount,total\nNone,10\nSome,20\n{label},{total}\n")
    result = run_cli("rake", "sample.csv", "m.csv", "--json").json
    assert result["weights"] == pytest.approx([20, total, 10])


def test_two_way_seed_skips_total_row_and_column(run_cli):
    Path("seed.csv").write_text("Region,Total,Young,Old\nNA,2,1,1\n007,2,1,1\nTotal,4,2,2\n")
    result = run_cli("ipf", "seed.csv", "both.csv", "--integers", "-o", "out.csv")
    assert "totals on line 4" in result.stderr
    assert "column of totals 'Total'" in result.stderr
    assert Path("out.csv").read_text().split() == ["Region,Young,Old", "NA,1,9", "007,3,27"]


def test_states_skip_totals_unless_a_target_names_them(run_cli):
    Path("clean.csv").write_text("x,y,n\n0,0,4\n0,1,3\n1,0,2\n1,2,1\n")
    Path("states.csv").write_text("x,y,total,n\n0,0,0,4\n0,1,1,3\n1,0,1,2\n1,2,3,1\nSum,,,10\n")
    expected = run_cli("fit", "clean.csv", "--counts", "n", "--json").json
    assert run_cli("fit", "states.csv", "--counts", "n", "--json").json == expected
    Path("targets.csv").write_text("feature,target\nx,0.3\ny,0.5\nTotal,0.8\n")
    for name, feature_count in (("clean.csv", 2), ("states.csv", 3)):
        result = run_cli("fit", name, "--targets", "targets.csv", "--json").json
        assert len(result["features"]) == feature_count


def test_rake_accepts_a_crossed_margin(run_cli):
    rake_result = run_cli("rake", "long.csv", "crossed.csv", "--json", "--plot", "weights.png").json
    assert rake_result["weights"] == pytest.approx(EXPECTED_CELLS)
    assert rake_result["margins"][0]["level"] == "young, NA"


def test_two_way_seed_gives_two_way_output(run_cli):
    result = run_cli(
        "ipf", "wide.csv", "both.csv", "--integers", "-o", "out.csv", "--plot", "c.pdf"
    )
    assert result.exit_code == 0, result.stderr
    assert Path("out.csv").read_text().split() == ["Region,Young,Old", "NA,1,9", "007,3,27"]


def test_loglinear_model_fits_cells_missing_from_the_input(run_cli):
    Path("table.csv").write_text("a,b,n\nAA,u,3\nAA,v,1\nAa,u,2\n")
    result = run_cli("ipf", "table.csv", "--margin", "a", "--margin", "B", "--json").json
    assert [cell["n"] for cell in result["cells"]] == [3, 1, 2, 0]
    assert [6 * cell["fitted"] for cell in result["cells"]] == pytest.approx([20, 4, 10, 2])
    assert result["df"] == 1


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("rake long.csv", 2, "Pass a margin file"),
        ("rake long.csv short.csv", 2, "line 3, column 'age': 'old' has no total"),
        ("rake long.csv duplicate.csv", 2, "second total for young"),
        ("rake long.csv both.csv ages.csv", 2, "Both both.csv and ages.csv"),
        ("rake long.csv both.csv --variables sex", 2, "'sex'"),
        ("rake long.csv both.csv -o both.csv", 2, "overwrite the input"),
        ("rake long.csv regions.csv fractions.csv", 3, "--rescale"),
        ("ipf cased.csv --margin a", 2, "'X' may be the same level as 'x'"),
        ("ipf summed.csv --margin age", 2, "line 4, column 'age': 'Total' marks a row of totals"),
        ("fit summed.csv --target count=2", 2, "row of totals"),
        ("rake long.csv wrong_total.csv", 2, "'Total' is neither a level in the data nor the sum"),
        ("rake long.csv mixed.csv", 2, "line 3, column 'total': '36' has no percent sign"),
        ("rake long.csv numeric.csv", 2, "a numeric column needs its sum"),
        ("ipf two_way.csv --margin hair", 2, "'Total' is the sum of other columns"),
        ("ipf long.csv", 2, "--margin"),
        ("ipf long.csv short.csv", 2, "line 3"),
        ("ipf extra.csv --margin age --margin region", 2, "'id' looks like"),
    ],
)
def test_invalid_input_reports_exit_code_and_cause(run_cli, arguments, exit_code, message):
    result = run_cli(*arguments.split())
    assert result.exit_code == exit_code
    assert message in result.stderr


def test_rake_matches_reference_weights_for_california_schools(run_cli):
    sample, margins, weights = (
        shared.get_path(f"data/survey/{name}.csv")
        for name in ("apiclus1", "apipop_margins", "apiclus1_weights")
    )
    options = "--weights pw --variables stype,sch.wide --total api99=3914069 --bounds 0.7 1.7"
    assert run_cli("rake", sample, margins, *options.split(), "-o", "out.csv").exit_code == 0
    expected = pd.read_csv(weights).w_rake_api99_bounded
    np.testing.assert_allclose(pd.read_csv("out.csv").weight, expected, rtol=1e-7)
