"""`compare`: how far fast filters are from the exact posterior, as a table and a report."""

import html
import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, cast, overload

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from marblr.files.outputs import check_folder
from marblr.inference.logistic.answers import Moments
from marblr.models.average import Model
from marblr.models.changepoint import ChangepointModel
from marblr.models.logistic import Prior
from marblr.models.program import Program
from marblr.models.stream import Stream
from marblr.support.arrays import Seed, options_for
from marblr.support.atomic import atomic_path, write_texts
from marblr.validation.comparison.changepoint import ChangepointFindings
from marblr.validation.comparison.contenders import Contenders
from marblr.validation.comparison.logistic import LogisticFindings
from marblr.validation.comparison.own import OwnFilters
from marblr.validation.comparison.references import Reference
from marblr.validation.comparison.verdicts import Tolerance, Verdict

type Exact = str | Moments | xr.Dataset | Reference


class Comparison(ABC):
    """What `compare` returns for any model. It prints, renders in Jupyter and saves itself.

    `LogisticFindings` and `ChangepointFindings` describe the rest of its attributes.
    """

    verdicts: dict[str, Verdict]
    tolerance: Tolerance
    notes: list[str]

    @property
    @abstractmethod
    def heading(self) -> str: ...

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def to_datatree(self) -> xr.DataTree: ...

    @abstractmethod
    def to_html(self) -> str:
        """The report, as one self-contained page."""

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write `report.html`, `summary.json` and `results.nc`; return the report's path."""
        folder = check_folder(folder, "compare")
        summary = json.dumps(self.to_dict(), indent=2) + "\n"
        with atomic_path(folder / "results.nc") as results:
            self.to_datatree().to_netcdf(results, engine="h5netcdf")
            write_texts(folder, {"report.html": self.to_html(), "summary.json": summary})
        return folder / "report.html"

    def __repr__(self) -> str:
        return "\n".join(
            [self.heading, "", self.table.to_string(**self._look), "", *self._sentences]
        )

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{html.escape(line)}</p>" for line in [*self._sentences, self.heading])
        return f"{text}{self.table.to_html(**self._look)}"

    @property
    def _look(self) -> dict[str, Any]:
        return {"index": self.table.index.dtype.kind != "i", "float_format": "{:.2g}".format}

    @property
    def _sentences(self) -> list[str]:
        return [*(f"{name} {verdict}." for name, verdict in self.verdicts.items()), *self.notes]


class LogisticComparison(LogisticFindings, Comparison):
    def to_html(self) -> str:
        from marblr.reports.comparison import comparison_page

        return comparison_page(self)


class ChangepointComparison(ChangepointFindings, Comparison):
    def to_html(self) -> str:
        from marblr.reports.changepoints import comparison_page

        return comparison_page(self)


# fmt: off
@overload
def compare(
    model: Model | Program, stream: Stream, seed: Seed = 0, *, tolerance: Tolerance | None = None,
    progress: bool = True, filters: Contenders | None = None, reference: Exact | None = None,
    effort: float | None = None,
) -> LogisticComparison: ...
@overload
def compare(
    model: ChangepointModel, stream: ArrayLike, seed: Seed = 0, *,
    tolerance: Tolerance | None = None, progress: bool = True, keep: int | None = None,
    window: int | None = None, sweeps: int | None = None, exact_points: int | None = None,
    filters: OwnFilters | None = None, times: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
) -> ChangepointComparison: ...
# fmt: on
def compare(
    model: Model | Program | ChangepointModel,
    stream: Stream | ArrayLike,
    seed: Seed = 0,
    *,
    tolerance: Tolerance | None = None,
    progress: bool = True,
    filters: Contenders | OwnFilters | None = None,
    reference: Exact | None = None,
    effort: float | None = None,
    keep: int | None = None,
    window: int | None = None,
    sweeps: int | None = None,
    exact_points: int | None = None,
    times: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
) -> Comparison:
    """Measure fast filters against an exact reference that suits the problem.

    A filter at batch t is compared with the posterior given batches 1 to t. Of the options below,
    `reference` and `effort` are for the logistic models, and those after for a changepoint model.

    Args:
        model: a `DynamicLogistic` (BLR and MarBLR included), `ModelAverage` or `Program` with a
            Stream, or a `ChangepointModel` with a series.
        filters: a list, or a dict by name, of "mixture", "paper", `FilterSettings`, classes that
            follow `Filter`, `Moments`, and other models, which stand for their default filter. The
            default is the first two, where they apply. For a changepoint model, classes that are
            called with it, and have `update` and `run_lengths`.
        reference: "auto" (the default), "grid", "smc" or "mcmc"; or answers to use as they are:
            `Moments`, a Dataset from `run_filter`, or an earlier comparison's `reference`.
        effort: scales a sampler's particles or draws. By default it is 1, and an inconclusive
            result is tried once more at 3.
        keep, window, sweeps, times, sizes: as for `filter_changepoints`.
        exact_points: the length of the excerpt, about the first changepoint, that is filtered with
            exact β-posteriors. By default 30 for one site and quadrature, and otherwise 8.
    """
    if not isinstance(model, Prior | Program | ChangepointModel):
        raise ValueError(f"model must be one of marblr's models or a Program, not {model!r}")
    if not isinstance(tolerance, Tolerance | None):
        raise ValueError(f"tolerance must be a marblr.Tolerance, but is {tolerance!r}")
    logistic = {"reference": reference, "effort": effort}
    series: dict[str, Any] = {"keep": keep, "window": window, "sweeps": sweeps}
    series |= {"exact_points": exact_points, "times": times, "sizes": sizes}
    own = series if isinstance(model, ChangepointModel) else logistic
    options = options_for(f"a {type(model).__name__}", own, **logistic, **series)
    options |= {} if filters is None else {"filters": filters}
    options |= {"tolerance": tolerance or Tolerance(), "seed": seed, "progress": progress}
    if not isinstance(model, ChangepointModel):
        return LogisticComparison.measure(model, cast(Stream, stream), **options)
    return ChangepointComparison.measure(model, cast(ArrayLike, stream), **options)
