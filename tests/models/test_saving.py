import datetime
import decimal
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxent
from jaxent.serialization import storage

FIXTURE_DIRECTORY = Path(__file__).with_name("stored")


@pytest.fixture(scope="module")
def die_solution():
    return jaxent.load(FIXTURE_DIRECTORY / "die-version-1.npz")


def test_version_1_file_loads_and_solves(die_solution):
    assert die_solution.status is jaxent.Status.CONVERGED
    np.testing.assert_allclose(die_solution.params, 0.3710489, atol=1e-7)
    np.testing.assert_allclose(jaxent.solve(die_solution.problem).probs, die_solution.probs)


def test_round_trip_preserves_structure_and_leaves(die_solution, tmp_path):
    jaxent.save(die_solution, tmp_path / "die")
    loaded = jaxent.load(tmp_path / "die")
    assert jax.tree.structure(loaded) == jax.tree.structure(die_solution)
    for new, old in zip(jax.tree.leaves(loaded), jax.tree.leaves(die_solution), strict=True):
        assert type(new) is type(old)
        np.testing.assert_array_equal(new, old, strict=True)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 8, 3, name="row"),
        pd.Index(["a", None]),
        pd.Index([1, None], dtype="Int64"),
        pd.Index([("a", 1), b"b", decimal.Decimal("1.5"), pd.Timestamp("2020"), pd.NA, 2.5]),
        pd.Index([datetime.date(2020, 1, 2), datetime.time(3)]),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["x", 0]),
        pd.CategoricalIndex(pd.cut([1, 5], [0, 2, 6])),
        pd.period_range("2020", periods=2, freq="M"),
        pd.to_datetime(["2020-06-01"]).tz_localize("Europe/Paris"),
    ],
)
def test_round_trip_preserves_label_types(die_solution, tmp_path, index):
    frame = pd.DataFrame({"label": index.to_flat_index(), 3: 1.5}, index)
    jaxent.save(die_solution.replace(masses=frame, params=frame[3]), tmp_path / "labelled")
    loaded = jaxent.load(tmp_path / "labelled")
    pd.testing.assert_frame_equal(loaded.masses, frame)
    pd.testing.assert_series_equal(loaded.params, frame[3])


def test_load_rejects_class_outside_schema(tmp_path):
    storage.save(tmp_path / "other", "result", 1, {}, {"tree": ["class", ["pathlib:Path", {}]]})
    with pytest.raises(ValueError, match="damaged"):
        jaxent.load(tmp_path / "other")


def test_failed_save_preserves_existing_file(die_solution, tmp_path):
    (path := tmp_path / "old").write_text("old")
    with pytest.raises(ValueError, match="cannot save a set"):
        jaxent.save(die_solution.replace(masses={1}), path)
    with pytest.raises(ValueError, match="result and then a path"):
        jaxent.save(path, die_solution)
    assert path.read_text() == "old"


@pytest.mark.parametrize("path", [None, 1.5, ["result.npz"]])
def test_invalid_path_type_raises(die_solution, path):
    with pytest.raises(ValueError, match="path must be a string or a Path"):
        jaxent.save(die_solution, path)
    with pytest.raises(ValueError, match="path must be a string or a Path"):
        jaxent.load(path)


def test_saving_traced_result_raises(die_solution, tmp_path):
    def save_with_params(params):
        jaxent.save(die_solution.replace(params=params), tmp_path / "traced")

    with pytest.raises(ValueError, match="result must be concrete"):
        jax.jit(save_with_params)(die_solution.params)
