"""Aliases for the array shapes of one problem. Batch axes are added by `vmap`."""

from typing import TypeAlias

from jaxtyping import Bool, Float, Int

from jaxent.typing import Array

StateVector: TypeAlias = Float[Array, " states"]
StateMask: TypeAlias = Bool[Array, " states"]
FeatureVector: TypeAlias = Float[Array, " features"]
FeatureMask: TypeAlias = Bool[Array, " features"]
SquareMatrix: TypeAlias = Float[Array, "features features"]

FloatScalar: TypeAlias = Float[Array, ""]
BoolScalar: TypeAlias = Bool[Array, ""]
IntScalar: TypeAlias = Int[Array, ""]
