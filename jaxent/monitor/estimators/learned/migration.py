"""Converts the parameters and the memory in files of format version 1.

Version 1 had no profile, so its neural networks lack some inputs and outputs.
"""

import jax.numpy as jnp
import numpy as np

from jaxent.monitor.estimators.learned.layers import Parameters, init_parameters
from jaxent.monitor.estimators.learned.profile import init_profile
from jaxent.monitor.estimators.learned.state import EstimatorState
from jaxent.typing import Array

VERSION_1_MEMORY_FIELDS = (".latest", ".trusted", ".streak", ".started", ".noise")
"""The stored names of the fields of `EstimatorState` that version 1 has."""


def migrate_parameters(parameters: Parameters) -> Parameters:
    """Pad the weights with zeros, so that the networks ignore the inputs and outputs they lack."""
    shapes = {key: array.shape for key, array in init_parameters().items()}
    return {
        key: np.pad(array, [(0, extra) for extra in np.subtract(shapes[key], array.shape)])
        for key, array in parameters.items()
    }


def migrate_memory(memory: EstimatorState, possible: Array) -> EstimatorState:
    """Start the profile from the networks' long average, which holds what they have measured."""
    flow_state = memory.current.flow_state
    flows = jnp.where(memory.has_estimate, flow_state.levels[-2], 0)
    return memory._replace(profile=init_profile(possible, flows, memory.profile.season))
