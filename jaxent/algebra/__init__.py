"""Exact maximum-entropy estimation: toric models, polynomial systems and algebraic solutions.

Long computations run in worker processes, which import most modules of this package. To keep a
worker's start fast, only `solving.certificate` and `toric.goodness_of_fit` may import JAX,
jaxtyping or `jaxent.typing` at module level.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
