"""`compare`: how far fast filters are from the exact posterior, as a table and a report."""

import html
import json
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import xarray as xr
from numpy.typing import ArrayLike

from marblr.models.changepoint import ChangepointModel
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Seed
from marblr.support.atomic import atomic_path, write_texts
from marblr.validation.comparison.changepoint import ChangepointComparison, compare_changepoints
from marblr.validation.comparison.logistic import FilterComparison, compare_filters


class _Reported(ABC):
    """A result that renders in Jupyter and saves itself."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def to_html(self) -> str:
        """The report, as one self-contained page."""

    @abstractmethod
    def to_datatree(self) -> xr.DataTree:
        """The answers and their errors, batch by batch."""

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write `report.html`, `summary.json` and `results.nc`; return the report's path."""
        folder = Path(folder)
        summary = json.dumps(self.to_dict(), indent=2) + "\n"
        with atomic_path(folder / "results.nc") as results:
            self.to_datatree().to_netcdf(results, engine="h5netcdf")
            write_texts(folder, {"report.html": self.to_html(), "summary.json": summary})
        return folder / "report.html"

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'


@dataclass(frozen=True, repr=False)
class Comparison(FilterComparison, _Reported):
    """What `compare` returns for BLR and MarBLR. See `FilterComparison` for its attributes."""

    def to_html(self) -> str:
        from marblr.reports.comparison import comparison_page

        return comparison_page(self)

    def to_datatree(self) -> xr.DataTree:
        """The groups `reference`, `filters` and `errors`; the last two have a `filter` axis."""
        groups = {"reference": self.reference.result.drop_dims("run", errors="ignore")}
        for group, members in (("filters", self.results), ("errors", self.errors)):
            if members:
                axis = xr.DataArray(list(members), dims="filter", name="filter")
                groups[group] = xr.concat(members.values(), axis, combine_attrs="drop")
        if self.stream.labels.dtype == object:
            groups = {k: v.assign_coords(batch=v["batch"].astype(str)) for k, v in groups.items()}
        root = xr.Dataset(attrs={"format": "marblr-comparison", "version": 1})
        return xr.DataTree.from_dict({"/": root, **groups})

    def _repr_html_(self) -> str:
        verdicts = (f"{name} {verdict}." for name, verdict in self.verdicts.items())
        lines = [*verdicts, f"Reference: {self.reference.description}."]
        return "".join(f"<p>{html.escape(line)}</p>" for line in lines) + self.table.to_html()


@dataclass(frozen=True, repr=False)
class SeriesComparison(ChangepointComparison, _Reported):
    """What `compare` returns for a changepoint model. See `ChangepointComparison`."""

    def to_html(self) -> str:
        from marblr.reports.changepoints import comparison_page

        return comparison_page(self)

    def to_datatree(self) -> xr.DataTree:
        """A group for each source of error, with the total variation at each row."""
        groups = {
            gap.source: xr.Dataset(
                {"total_variation": ("row", gap.distance)},
                {"row": range(gap.first, gap.first + len(gap.distance))},
            )
            for gap in self.gaps
        }
        root = xr.Dataset(attrs={"format": "marblr-changepoint-comparison", "version": 1})
        return xr.DataTree.from_dict({"/": root, **groups})


@overload
def compare(model: MarBLR, stream: Stream, seed: Seed = 0, **options: Any) -> Comparison: ...
@overload
def compare(
    model: ChangepointModel, stream: ArrayLike, seed: Seed = 0, **options: Any
) -> SeriesComparison: ...
def compare(model: Any, stream: Any, seed: Seed = 0, **options: Any) -> Any:
    """Measure fast filters against an exact reference that suits the problem.

    A filter at batch t is compared with the posterior given batches 1 to t.

    Args:
        model: BLR or MarBLR with a Stream, or a ChangepointModel with a series.
        options: for BLR and MarBLR,

            - `filters`: a list, or a dict by name, of "mixture", "paper", `FilterSettings`,
              classes that follow `Filter`, and `Moments`. The default is the first two.
            - `reference`: "auto", "grid", "smc" or "mcmc".
            - `tolerance`: a `Tolerance`.
            - `effort`: scales a sampler's particles or draws. By default it is 1, and an
              inconclusive result is tried once more at 3.
            - `progress`: whether long runs show a bar.

            For a ChangepointModel, `keep`, `window`, `sweeps` and `exact_points`.
    """
    if isinstance(model, MarBLR):
        return Comparison(**vars(compare_filters(model, stream, seed=seed, **options)))
    if not isinstance(model, ChangepointModel):
        raise ValueError(
            f"model must be BLR, MarBLR or ChangepointModel, not {type(model).__name__}"
        )
    return SeriesComparison(**vars(compare_changepoints(model, stream, seed=seed, **options)))
