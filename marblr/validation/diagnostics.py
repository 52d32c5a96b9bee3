"""Whether Markov chains have converged."""

from typing import NamedTuple

import numpy as np
import xarray as xr

MAX_RHAT, MIN_ESS = 1.01, 400
_SERIES_AT_ONCE = 200


class Diagnosis(NamedTuple):
    """The worst R-hat and bulk ESS over θ and the numbers of shifts and of passing effects, and
    over the last batch's indicators where it was kept alone.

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
    stuck = np.ptp(series, axis=1).min() == 0
    if "shift" in posterior:
        shift = posterior["shift"].values.reshape(*theta.shape[:2], -1)
        fired, held = shift.any(axis=(0, 1)), shift.all(axis=(0, 1))
        # The stream's first batch cannot shift, so it does not count.
        never, always = int((~fired[int(len(fired) > 1) :]).sum()), int(held.sum())
        stuck |= (fired & ~held & (np.ptp(shift, axis=1) == 0).all(axis=0)).any()
        counts = [shift.sum(axis=2)]
        if "sample_stats" in draws and "n_shifts" in draws["sample_stats"]:
            counts.append(np.asarray(draws["sample_stats"]["n_shifts"]))
        blocks += [count[..., None].astype(float) for count in counts if np.ptp(count)]
    if "passing" in posterior:
        count = posterior["passing"].values.reshape(*theta.shape[:2], -1).sum(axis=2)
        blocks += [count[..., None].astype(float)] if np.ptp(count) else []
    if stuck:
        return Diagnosis(np.nan, np.nan, never, always)
    axes = {"chain_axis": 0, "draw_axis": 1}
    rhat = np.max([np.max(array_stats.rhat(block, **axes)) for block in blocks])
    ess = np.min([np.min(array_stats.ess(block, **axes)) for block in blocks])
    return Diagnosis(float(rhat), float(ess), never, always)
