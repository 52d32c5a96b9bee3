"""Whether Markov chains have converged."""

from typing import NamedTuple

import numpy as np
import xarray as xr

MAX_RHAT, MIN_ESS = 1.01, 400
_SERIES_AT_ONCE = 200


class Diagnosis(NamedTuple):
    """The worst R-hat and bulk ESS over θ and the number of shifts.

    Attributes:
        never_fired, always_fired: how many shift indicators, after the first batch, never
            changed. They have no R-hat, and are no evidence of convergence.
    """

    rhat: float
    ess: float
    never_fired: int = 0
    always_fired: int = 0

    @property
    def converged(self) -> bool:
        """False if either figure is NaN, as it is for one chain or for draws that never move."""
        return self.rhat <= MAX_RHAT and self.ess >= MIN_ESS

    def __repr__(self) -> str:
        summary = f"{'Converged' if self.converged else 'Not converged'}: "
        summary += f"largest R-hat {self.rhat:.3f}, smallest bulk ESS {self.ess:,.0f}."
        if self.never_fired or self.always_fired:
            summary += (
                f" Not assessed: {self.never_fired:,} shift indicators that never fired "
                f"and {self.always_fired:,} that always did."
            )
        return summary


def diagnose(draws: xr.DataTree | xr.Dataset) -> Diagnosis:
    """Convergence of what `sample` returned, or of its posterior group."""
    from arviz_stats.base import array_stats

    posterior = draws["posterior"].to_dataset() if isinstance(draws, xr.DataTree) else draws
    theta = posterior["theta"].values
    series = theta.reshape(*theta.shape[:2], -1)
    blocks = np.array_split(series, -(-series.shape[2] // _SERIES_AT_ONCE), axis=2)
    never = always = 0
    if "shift" in posterior and "batch" in posterior.dims:
        shift = posterior["shift"].values[:, :, 1:]
        never, always = int((~shift.any(axis=(0, 1))).sum()), int(shift.all(axis=(0, 1)).sum())
        if np.ptp(count := shift.sum(axis=2, keepdims=True)):
            blocks.append(count.astype(float))
    if np.ptp(series, axis=1).min() == 0:
        return Diagnosis(np.nan, np.nan, never, always)
    axes = {"chain_axis": 0, "draw_axis": 1}
    rhat = np.max([np.max(array_stats.rhat(block, **axes)) for block in blocks])
    ess = np.min([np.min(array_stats.ess(block, **axes)) for block in blocks])
    return Diagnosis(float(rhat), float(ess), never, always)
