"""Tests that the schema matches the classes, and that version 1 files load without loss."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import jaxent
from jaxent import monitor
from jaxent.serialization import registry, storage

TESTS_DIRECTORY = Path(__file__).parents[1]
RESULT_PATHS = sorted(TESTS_DIRECTORY.glob("models/stored/*-version-1.npz"))
# These contain raking features, which are migrated when they load.
MIGRATED_NAMES = ("raking", "pooled")
CHECKPOINT_NAMES = ["dynamics", "gravity", "gravity-mmi", "pseudo-ipf", "tomogravity"]


@pytest.mark.parametrize("entry", registry.list_stored_types(), ids=lambda entry: entry.target)
def test_schema_lists_every_field(entry):
    target = entry.resolve()
    if entry.names.get("result") != "classifier":
        assert set(entry.fields.values()) == set(inspect.signature(target).parameters)
    else:
        assert target is jaxent.MaxEntClassifier


def test_stored_names_are_unique():
    names = [item for entry in registry.list_stored_types() for item in entry.names.items()]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("path", RESULT_PATHS, ids=lambda path: path.stem)
def test_version_1_result_is_saved_again_with_the_same_content(path, tmp_path):
    jaxent.save(jaxent.load(path), tmp_path / "copy")
    old_arrays, old_metadata = storage.load(path, "result", 1)
    new_arrays, new_metadata = storage.load(tmp_path / "copy", "result", 1)
    assert new_arrays.keys() == old_arrays.keys()
    for key, old_array in old_arrays.items():
        np.testing.assert_array_equal(new_arrays[key].ravel(), old_array.ravel(), strict=True)
    if not path.name.startswith(MIGRATED_NAMES):
        # Before version 3, pandas has no `str` dtype, and loads such labels as objects.
        # A field that was added after version 1 is saved as None.
        new_text, old_text = (
            re.sub(r", '\w+': None", "", str(m)).replace("'str'", "'object'")
            for m in (new_metadata, old_metadata)
        )
        assert new_text == old_text


@pytest.mark.parametrize("name", MIGRATED_NAMES)
def test_migrated_raking_problem_has_the_stored_solution(name):
    stored = jaxent.load(TESTS_DIRECTORY / f"models/stored/{name}-version-1.npz").solution
    np.testing.assert_allclose(jaxent.solve(stored.problem).masses, stored.masses, rtol=1e-6)


@pytest.mark.parametrize("name", CHECKPOINT_NAMES)
def test_version_1_checkpoint_continues_with_the_same_estimates(name):
    restored = monitor.Monitor.load(TESTS_DIRECTORY / f"monitor/stored/{name}-version-1.npz")
    notes = restored.notes
    for flows, expected in zip(np.array(notes["next flows"]), notes["next estimates"], strict=True):
        measurements = {index: flows[index] for index in restored.choose()}
        estimate = restored.update(restored.network.routing @ flows, measurements)
        np.testing.assert_allclose(estimate.flows, expected, rtol=1e-5)
