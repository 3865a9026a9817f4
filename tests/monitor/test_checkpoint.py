from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxent
from jaxent import monitor
from jaxent.monitor import Monitor
from jaxent.serialization import storage
from tests.line import FLOWS, NETWORK
from tests.monitor.streaming import build_monitor, run_intervals

STORED_DIRECTORY = Path(__file__).with_name("stored")


class Gains(NamedTuple):
    rise: float


class CustomGravity(monitor.Gravity):
    gains: Gains = Gains(1.0)


@pytest.mark.parametrize("estimator", ["published", "learned"])
def test_restored_run_is_bitwise_identical(tmp_path, estimator):
    live = Monitor(NETWORK, estimator=estimator, seed=3)
    run_intervals(live, range(5))
    live.reroute(NETWORK.routing)
    live.notes["custom"] = [1, "a"]
    live.save(tmp_path / "state")
    restored = Monitor.load(tmp_path / "state")
    assert (restored.intervals, restored.notes) == (5, live.notes)
    assert restored.network.link_names == NETWORK.link_names
    assert_array_equal(run_intervals(restored, range(5, 15)), run_intervals(live, range(5, 15)))


@pytest.mark.parametrize(
    "settings",
    [
        {"estimator": "pseudo-ipf", "policy": "minimax", "k": 0},
        {
            "estimator": CustomGravity(gains=Gains(2.0)),
            "groups": NETWORK.origins,
            "costs": [1, np.inf] * 2,
        },
        {
            "estimator": monitor.Published(monitor.Dynamics(FLOWS[0], 0.9, 2.0)),
            "policy": monitor.Greedy(jointly=True),
            "solver": jaxent.Anderson(jaxent.GIS(), memory=3),
            "noise": 2.0,
        },
    ],
)
def test_every_setting_is_saved(tmp_path, settings):
    live = Monitor(NETWORK, **settings)
    live.save(tmp_path / "state")
    new, old = (jax.tree.flatten(m.state) for m in (Monitor.load(tmp_path / "state"), live))
    assert new[1] == old[1]
    for restored, saved in zip(new[0], old[0], strict=True):
        assert_array_equal(restored, saved, strict=True)


def test_version_1_learned_checkpoint_continues_as_accurately(tmp_path):
    restored = Monitor.load(STORED_DIRECTORY / "learned-version-1.npz")
    assert restored.intervals == 5
    restored.save(tmp_path / "state")
    estimates = run_intervals(restored, range(5, 9))
    stored_error = monitor.nmae(restored.notes["next estimates"], FLOWS[5:9])
    assert monitor.nmae(estimates, FLOWS[5:9]) < 1.05 * stored_error
    assert_array_equal(run_intervals(Monitor.load(tmp_path / "state"), range(5, 9)), estimates)


def test_version_1_parameters_load_whole():
    path = STORED_DIRECTORY / "parameters-version-1.npz"
    loaded = monitor.Learned.load(path).parameters
    for key, stored in storage.load(path, "learned estimator", 1)[0].items():
        assert_array_equal(loaded[key][tuple(map(slice, stored.shape))], stored)
        assert np.count_nonzero(loaded[key]) == np.count_nonzero(stored)


def test_version_1_checkpoint_continues_with_stored_estimates():
    restored = Monitor.load(STORED_DIRECTORY / "published-version-1.npz")
    assert restored.intervals == 5
    assert_allclose(
        run_intervals(restored, range(5, 9)), restored.notes["next estimates"], rtol=1e-6
    )


def test_saving_function_raises_and_keeps_old_file(tmp_path):
    (path := tmp_path / "state").write_text("old")
    with pytest.raises(ValueError, match="cannot save a function"):
        build_monitor(solver=jaxent.Optax(optax.adam, learning_rate=0.1)).save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("name", ["pathlib:Path", "jaxent.monitor.none:Thing", "jaxent:fit"])
def test_load_rejects_classes_that_are_not_records(tmp_path, name):
    storage.save(tmp_path / "state", "monitor checkpoint", 1, {}, {"tree": ["class", [name, {}]]})
    with pytest.raises(ValueError, match="damaged"):
        Monitor.load(tmp_path / "state")
