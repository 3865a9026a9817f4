"""Helpers for the tests of `Monitor`."""

from jaxent.monitor import Monitor
from tests.line import COUNTS, FLOWS, NETWORK


def build_monitor(**settings):
    return Monitor(NETWORK, estimator="published", **settings)


def run_intervals(live, rows):
    return [live.update(COUNTS[t], {j: FLOWS[t, j] for j in live.choose()}).flows for t in rows]
