"""Figure 2 of Knoblauch, Jewson and Damoulas (2018): what outliers do to a posterior predictive."""

import numpy as np
import pandas as pd

from marblr.inference.changepoint.exact.quadrature import predictive_density
from marblr.models.segments import Constant
from marblr.support.arrays import Seed
from marblr.validation.experiments.knoblauch2018.fits import as_long
from marblr.validation.experiments.results import Claim, Densities, Reproduction

_POINTS, _OUTLYING_SHARE, _BETA, _CLOSE = 500, 0.1, 0.5, 0.1


def contamination(seed: Seed = 0) -> Reproduction:
    """The poster does not say what its data were, so these are of the same kind."""
    rng = np.random.default_rng(seed)
    outlying = rng.random(_POINTS) < _OUTLYING_SHARE
    values = rng.normal(np.where(outlying, 8, 0), np.where(outlying, 2, 1))
    grid, step = np.linspace(-15, 20, 701, retstep=True)
    clean, prior = np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), Constant(variance=25)
    methods = {"standard": 0.0, f"β = {_BETA}": _BETA}
    curves = {name: predictive_density(prior, values, grid, beta) for name, beta in methods.items()}
    distance = {name: np.abs(curve - clean).sum() * step / 2 for name, curve in curves.items()}
    standard, robust = distance.values()
    claim = Claim(
        "the robust predictive follows the bulk of contaminated data; the standard one does not",
        robust < _CLOSE < standard,
        f"their total variations from the clean density are {robust:.2f} and {standard:.2f}",
    )
    scores = {"method": list(distance), "total-variation": list(distance.values())}
    return Reproduction(
        "contamination",
        f"{_POINTS} values from N(0, 1), of which about {_OUTLYING_SHARE:.0%} are replaced by "
        "draws from N(8, 2²). Both posteriors are exact, by quadrature.",
        as_long(pd.DataFrame(scores).assign(setting="contamination", replicate=0)),
        stated=[claim],
        densities=Densities(values, grid, curves),
    )
