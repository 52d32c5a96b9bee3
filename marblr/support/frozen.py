"""Objects that cannot be changed once they are made."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np


class Frozen:
    """Each attribute is set once, and its arrays become read-only."""

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, name):
            raise AttributeError(
                f"a {type(self).__name__} is immutable: make one with a new {name}"
            )
        for part in value if isinstance(value, tuple) else [value]:
            if isinstance(part, np.ndarray):
                part.flags.writeable = False
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():  # copying and pickling would make the arrays writable
            setattr(self, name, value)

    def lend(self) -> Self:
        """A stand-in for users' code, in which each reading of an array gives a writable copy."""
        stand_in = object.__new__(type(self))
        vars(stand_in)["_lender"] = vars(self).get("_lender", self)
        return stand_in

    if not TYPE_CHECKING:  # or any misspelt attribute would pass

        def __getattr__(self, name: str) -> Any:
            value = object.__getattribute__(vars(self).get("_lender", self), name)
            return value.copy() if isinstance(value, np.ndarray) else value


def refuse_overrides(model: object, base: type, *methods: str) -> None:
    """Inference reads a model's numbers and never calls these methods, so it would ignore them."""
    if not isinstance(model, base):
        raise ValueError(f"model must be a {base.__name__}, but is a {type(model).__name__}")
    for name in methods:
        if getattr(type(model), name) is not getattr(base, name):
            raise ValueError(
                f"{type(model).__name__} overrides {name}, so it is another model than the "
                f"{base.__name__} that marblr's filters and references would work out"
            )
