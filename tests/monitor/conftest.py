import pytest

from jaxent import monitor
from tests.monitor.small_network import MEAN


@pytest.fixture(scope="module")
def flows():
    return monitor.simulate(monitor.Dynamics(MEAN), 40)
