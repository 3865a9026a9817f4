import pytest

from jaxent.cli.solvers import parse_solver

DIE_ARGUMENTS = ("--values", "1,2,3,4,5,6", "--target", "4.5")


def test_compare_tunes_only_a_method_without_a_step_size(run_cli):
    stdout = run_cli("compare", *DIE_ARGUMENTS, "--solver", "sgd,sgd:0.1").stdout
    results, tuning = stdout.split("The tuned step sizes")
    assert results.count("yes") == 2
    assert "objective" in results
    assert tuning.split("\n")[-2].split()[:2] == ["sgd", "0.46"]
    assert "sgd:0.1" not in tuning


@pytest.mark.slow
def test_fit_tunes_adam(run_cli):
    result = run_cli("fit", *DIE_ARGUMENTS, "--solver", "adam", "--json")
    assert result.json["features"][0]["multiplier"] == pytest.approx(0.37104894)
    assert "The tuned step size of adam is" in result.stderr


def test_name_takes_a_prefix_and_a_step_size():
    solver = parse_solver("Whitened-Momentum:1e-2", None)
    assert repr(solver) == "Whitened(solver=Optax(sgd, learning_rate=0.01, momentum=0.9))"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("adam:", "needs a number"),
        ("adam:fast", "needs a number"),
        ("sgd:-1", "must be positive"),
        ("gis:0.1", "There is no solver"),
        ("relaxed-adam", "There is no solver"),
    ],
)
def test_malformed_name_is_rejected(name, message):
    with pytest.raises(ValueError, match=message):
        parse_solver(name, None)
