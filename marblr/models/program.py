"""Any PyMC model as a model, so that filters can be judged against it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from marblr.models.stream import Stream
from marblr.support.frozen import Frozen

if TYPE_CHECKING:
    import pymc


class Program(Frozen):
    """A model that is whatever `build(stream)` returns. `compare` samples it on prefixes.

    Args:
        build: gives a `pm.Model` of any prefix of the stream, with a variable `theta` of shape
            (coef,) or (batch, coef). If it has `shift` or `passing`, (batch,), those count too.
    """

    def __init__(self, build: Callable[[Stream], "pymc.Model"]) -> None:
        if not callable(build) or hasattr(build, "free_RVs"):
            raise ValueError(f"build must be a function from a stream to a pm.Model, not {build!r}")
        self.build = build

    def to_pymc(self, stream: Stream) -> "pymc.Model":
        """The model for this stream, once it is clear that it has a `theta` that fits."""
        import pymc as pm

        if not isinstance(stream, Stream):
            raise ValueError(f"stream must be a marblr.Stream, but is a {type(stream).__name__}")
        if not isinstance(model := self.build(stream), pm.Model):
            raise ValueError(f"the program must return a pm.Model, but returned {model!r}")
        drawn = {variable.name: variable for variable in model.free_RVs + model.deterministics}
        if "theta" not in drawn:
            raise ValueError(f"the program has no variable `theta`; it has {sorted(drawn)}")
        shape = tuple(drawn["theta"].shape.eval(mode="FAST_COMPILE").tolist()) or (1,)
        if shape not in ((stream.d,), (stream.n_batches, stream.d)):
            raise ValueError(
                f"the program's theta must have shape ({stream.d},) or "
                f"({stream.n_batches}, {stream.d}) for this stream, but has {shape}"
            )
        return model

    def to_dict(self) -> dict[str, str]:
        return {"build": getattr(self.build, "__name__", type(self.build).__name__)}

    def __repr__(self) -> str:
        return f"Program({self.to_dict()['build']})"
