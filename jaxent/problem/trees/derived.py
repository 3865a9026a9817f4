"""Records whose arrays are computed from a junction tree, so that a saved file needs only that."""

import copy
import dataclasses
from typing import Any, Self

from jaxent.problem.trees.junction_tree import JunctionTree
from jaxent.pytree import Record, static_field


def derived_field(template: Any = None) -> Any:
    """Declare a field that `__post_init__` sets. `template` is an array field or a static field."""
    return dataclasses.field(init=False, metadata=template and template.metadata)


class TreeRecord(Record):
    """A record whose constructor takes only a junction tree.

    Attributes:
        tree: The junction tree, or None in a task that shares its executable with other trees.
    """

    tree: JunctionTree | None = static_field()

    def get_tree(self) -> JunctionTree:
        """Return `tree`, which only a padded problem lacks."""
        assert self.tree is not None
        return self.tree

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these `changes`, without computing the derived fields again."""
        result = copy.copy(self)
        vars(result).update(changes)
        return result
