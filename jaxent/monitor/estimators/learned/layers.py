"""The four small neural networks that all flows share, and their parameters."""

import enum
from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxent.linalg.products import matmul
from jaxent.typing import Array

Parameters: TypeAlias = dict[str, Array]
"""Weights under the keys `STAGE.LAYER`, and biases under `STAGE.LAYER.bias`."""

LEVEL_COUNT = 5
AVERAGE_COUNT = 3
RECURRENT_SIZE = 8
HIDDEN_SIZE = 32


class Stage(enum.Enum):
    """A neural network. Its value is its name in parameter files, which must not change."""

    FORECAST = "forecast"
    REVISE = "revise"
    PROPOSE = "settle"
    UPDATE = "remember"


# The numbers of inputs and outputs, excluding the hidden layer that one stage passes to the next.
# The order determines the random initial parameters.
# New inputs and outputs go last, and an output of zero must have no effect: see `migration.py`.
_STAGE_SIZES = {
    Stage.REVISE: (21, 7),
    Stage.PROPOSE: (13, 4),
    Stage.UPDATE: (11, 3 * AVERAGE_COUNT + 2 * RECURRENT_SIZE + 3),
    Stage.FORECAST: (LEVEL_COUNT + 2 * RECURRENT_SIZE + 18, LEVEL_COUNT + 3),
}


def init_parameters(seed: int = 0) -> Parameters:
    """Draw random parameters. Outputs start near zero, where each stage is a usable heuristic."""
    rng = np.random.default_rng(seed)
    parameters: Parameters = {}
    for stage, (input_size, output_size) in _STAGE_SIZES.items():
        shapes = {
            "in": (HIDDEN_SIZE, input_size),
            "mix": (HIDDEN_SIZE, HIDDEN_SIZE),
            "out": (output_size, HIDDEN_SIZE),
        }
        for layer, shape in shapes.items():
            key, gain = f"{stage.value}.{layer}", 0.02 if layer == "out" else 0.7
            parameters[key] = gain * rng.normal(size=shape) / np.sqrt(shape[1])
            parameters[f"{key}.bias"] = np.zeros(shape[0])
    return parameters


def apply_stage(
    parameters: Parameters, stage: Stage, features: Sequence[Array], context: Array | float = 0.0
) -> tuple[Float[Array, "outputs flows"], Float[Array, "hidden flows"]]:
    """Apply one stage's residual network to every flow.

    Args:
        parameters: The parameters of all stages.
        stage: The stage to apply.
        features: The inputs: scalars, or rows or blocks of rows with a column for each flow.
        context: The previous stage's hidden layer.

    Returns:
        The outputs, and the hidden layer for the next stage.
    """

    def apply_layer(layer: str, values: Array) -> Array:
        key = f"{stage.value}.{layer}"
        return matmul(parameters[key], values) + parameters[f"{key}.bias"][:, None]

    blocks = [jnp.atleast_2d(feature) for feature in features]
    flow_count = max(block.shape[1] for block in blocks)
    inputs = jnp.concatenate([jnp.broadcast_to(b, (len(b), flow_count)) for b in blocks])
    hidden = apply_layer("in", inputs) + context
    hidden = hidden + apply_layer("mix", jax.nn.relu(hidden))
    return apply_layer("out", jax.nn.relu(hidden)), hidden / 2


def saturate(values: Array, limit: float = 1.0) -> Array:
    """Apply a sigmoid that is the identity near zero and tends to `±limit`. Cheaper than `tanh`."""
    return values * jax.lax.rsqrt(1 + (values / limit) ** 2)


def compress(values: Array) -> Array:
    """Compress the range: linear near zero, then like a square root, and bounded by ±4."""
    return saturate(values * jax.lax.rsqrt(1 + jnp.abs(values)), 4)
