"""Estimators and policies by name."""

from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from jaxent.monitor.estimators.base import Estimator
from jaxent.monitor.estimators.baselines import Gravity, GravityMMI, Tomogravity
from jaxent.monitor.estimators.learned.estimator import Learned
from jaxent.monitor.estimators.learned.policy import Overdue
from jaxent.monitor.estimators.pseudo_ipf import PseudoIPF
from jaxent.monitor.estimators.published import Published
from jaxent.monitor.policies.base import Policy
from jaxent.monitor.policies.minimax import Minimax
from jaxent.monitor.policies.published import SRC, Greedy, Randomized

_Component = TypeVar("_Component", Estimator, Policy)

DEFAULT_ESTIMATOR = "learned"

ESTIMATORS: dict[str, Callable[[], Estimator]] = {
    "learned": Learned,
    "published": Published,
    "gravity": Gravity,
    "tomogravity": Tomogravity,
    "gravity-mmi": GravityMMI,
    "pseudo-ipf": PseudoIPF,
}

POLICIES: dict[str, Callable[[], Policy]] = {
    "overdue": Overdue,
    "randomized": Randomized,
    "greedy": Greedy,
    "src": SRC,
    "minimax": Minimax,
}


def resolve_choice(
    choice: object, base_class: type, factories: Mapping[str, Callable[[], _Component]]
) -> _Component:
    """Return `choice` if it is an instance of `base_class`, or else build the one that it names."""
    if isinstance(choice, base_class):
        return cast(_Component, choice)
    if not isinstance(choice, str) or choice.lower() not in factories:
        raise ValueError(
            f"{base_class.__name__.lower()} must be one of {', '.join(map(repr, factories))}, or "
            f"an instance of {base_class.__name__}, not {choice!r}"
        )
    return factories[choice.lower()]()
