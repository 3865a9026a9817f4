from pathlib import Path

import pandas as pd
import pytest

AGE_SEX = "age,sex,count\nyoung,f,30\nyoung,m,20\nold,f,10\nold,m,40\n"
SEX_JOB = "sex,job,count\nf,007,30\nf,=1+1,10\nm,007,15\nm,=1+1,45\n"


@pytest.fixture
def synthesize(run_cli):
    def run(*options, second=SEX_JOB):
        Path("first.csv").write_text(AGE_SEX)
        Path("second.csv").write_text(second, "utf-8")
        return run_cli("synthesize", "first.csv", "second.csv", *options)

    return run


def test_rows_have_input_counts(synthesize):
    report = synthesize("-o", "rows.csv", "--json").json
    rows = pd.read_csv("rows.csv", dtype=str)
    assert (report["status"], report["rows"]) == ("converged", 100)
    assert [entry["marginal"] for entry in report["marginals"]] == ["age × sex", "sex × job"]
    assert max(entry[key] for entry in report["marginals"] for key in ("model", "rows")) < 1e-12
    assert rows.value_counts(["age", "sex"])["old", "m"] == 40
    assert rows.job.value_counts().to_dict() == {"'=1+1": 55, "007": 45}


def test_spreadsheet_form_gives_same_report(synthesize):
    saved = "\ufeffSex;Job;Count\nF;007;30\nF;=1+1;10\n\nM;007;15\nM;=1+1;45\nTotal;;100\n"
    assert (
        synthesize("--json", second=saved).json["entropy"] == synthesize("--json").json["entropy"]
    )


def test_noisy_counts_may_be_negative(synthesize):
    noisy = SEX_JOB.replace("15", "-2")
    result = synthesize("--noise", 1, "--noise", 8, "--rows", 50, "--json", second=noisy).json
    first, second = result["marginals"]
    assert result["rows"] == 50
    assert first["model"] < 0.01 < second["model"]


@pytest.mark.parametrize(
    ("options", "second", "exit_code", "message"),
    [
        ((), SEX_JOB.replace("15", "16"), 3, "--noise"),
        ((), SEX_JOB.replace("15", "-2"), 2, "-2 at sex='m', job='007'"),
        ((), SEX_JOB.replace("m,007", "M,007"), 2, "has both 'M' and 'm'"),
        ((), "variable,level,total\nincome,,5\n", 2, "has no level"),
        (("--noise", 1), SEX_JOB.replace("m,", "male,"), 2, "no entry for sex='male'"),
        (("--memory-limit", 1e-9), SEX_JOB, 2, "largest clique"),
        (("-o", "first.csv"), SEX_JOB, 2, "would overwrite"),
    ],
)
def test_failure_names_cause(synthesize, options, second, exit_code, message):
    result = synthesize(*options, second=second)
    assert result.exit_code == exit_code
    assert message in result.stderr
