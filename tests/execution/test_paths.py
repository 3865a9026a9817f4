"""The eager, traced, batched and sweep paths give the same results, however they are scheduled."""

import contextlib
import multiprocessing
import os
import signal

import jax
import numpy as np
import optax
import pytest
from scipy.special import softmax

import jaxent
from jaxent import Status
from jaxent.execution import plan, runner

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.random((12, 3))
SCALES = RANDOM.uniform(0, 4, (90, 1))
TARGETS = softmax(SCALES * RANDOM.normal(size=(90, 3)) @ FEATURES.T, axis=1) @ FEATURES
TARGETS[1], TARGETS[2], TARGETS[3] = FEATURES[FEATURES[:, 0].argmax()], 2, np.nan


@pytest.mark.parametrize("solver", ["newton", "gis"])
@pytest.mark.slow
def test_eager_traced_batched_and_sweep_paths_agree(solver):
    def fit(targets):
        return jaxent.fit(FEATURES, targets, solver=solver, on_failure="nan")

    single_fits = [fit(targets) for targets in TARGETS]
    statuses = [solution.status for solution in single_fits]
    assert statuses[:4] == [Status.CONVERGED, Status.BOUNDARY, Status.INFEASIBLE, Status.INVALID]
    with jax.enable_x64(True):
        traced = jax.jit(jax.vmap(fit))(TARGETS)
        nested = jax.jit(jax.vmap(jax.vmap(fit)))(TARGETS.reshape(9, 10, 3))
    frame = jaxent.sweep(fit, {"targets": TARGETS})
    results = [(r.status, r.steps, r.probs) for r in (fit(TARGETS), traced, nested)]
    for status, steps, probs in [*results, (frame.status.cat.codes, frame.steps, [*frame.probs])]:
        np.testing.assert_array_equal(np.ravel(status), statuses)
        np.testing.assert_allclose(
            np.ravel(steps), [s.steps for s in single_fits], atol=1, rtol=1e-4
        )
        np.testing.assert_allclose(
            np.reshape(probs, (90, 12)), [s.probs for s in single_fits], atol=1e-9
        )


def test_nested_vmap_over_different_arguments():
    features = np.stack([FEATURES, 2 * FEATURES - FEATURES.mean(axis=0)])
    fit = jax.vmap(jax.vmap(lambda f, t: jaxent.fit(f, t).probs, (None, 0)), (0, None))
    with jax.enable_x64(True):
        probs = np.asarray(fit(features, TARGETS[4:]))
    np.testing.assert_allclose(probs @ features, [TARGETS[4:]] * 2, atol=1e-9)


def test_solver_can_close_over_batched_value():
    def count_steps(learning_rate):
        solver = jaxent.Optax(optax.sgd(learning_rate))
        return jaxent.fit(FEATURES, TARGETS[0], solver=solver).steps

    slow, fast = jax.jit(jax.vmap(count_steps))(np.array([2.0, 4.0])).tolist()
    assert slow > 1.5 * fast > 0


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setattr(plan, "_compute_pass_limit", lambda limits, entries: 3)
    monkeypatch.setattr(runner, "_ROUND_SECONDS", 0)


@pytest.mark.parametrize(
    ("solver", "targets"),
    [("newton", TARGETS[0]), ("anderson", TARGETS[0]), ("lbfgs", TARGETS[4:])],
    ids=["newton", "anderson", "lbfgs batch"],
)
def test_resumed_fit_matches_uninterrupted_fit(solver, targets, request):
    expected = jaxent.fit(FEATURES, targets, solver=solver)
    request.getfixturevalue("short_rounds")
    resumed = jaxent.fit(FEATURES, targets, solver=solver)
    np.testing.assert_array_equal(resumed.steps, expected.steps)
    np.testing.assert_allclose(resumed.params, expected.params, atol=1e-8)


@pytest.mark.usefixtures("short_rounds")
def test_long_fit_reports_progress_and_stops_on_sigint(monkeypatch):
    lines = []

    @contextlib.contextmanager
    def open_progress_bar(element_count):
        def report(finished_count, text):
            lines.append(text)
            if len(lines) == 3:
                os.kill(os.getpid(), signal.SIGINT)

        yield report

    monkeypatch.setattr(runner, "_open_progress_bar", open_progress_bar)
    monkeypatch.setattr(runner, "_PROGRESS_DELAY_SECONDS", 0)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            jaxent.fit(FEATURES, TARGETS[0], solver="anderson", tol=0, max_steps=10**9)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(set(lines)) == 3
    assert all(line.startswith("Step ") and "residual" in line for line in lines)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_fit_after_fork_raises_runtime_error():
    jaxent.fit(FEATURES, TARGETS[0])
    context = multiprocessing.get_context("fork")
    with context.Pool(1) as pool, pytest.raises(RuntimeError, match="'fork' start method"):
        pool.apply_async(jaxent.fit, (FEATURES, TARGETS)).get(timeout=60)
