"""How batches differ from their neighbours, judged with hindsight.

Each batch has two errors: the mean of y − p, and of (y − p) times the centred logit. The second
shows outcomes that were inverted or shuffled even where the event rate is as it should be.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from marblr.support.arrays import Floats, Ints

# Chance does not go so far in a million batches.
_SUSPECT_Z = 5.0
_NEIGHBOURS = 3
_MEDIAN_CHI_SQUARED = 0.455


class BatchErrors:
    """Of the locked model.

    Attributes:
        mean, variance: (batch, 2), the errors and their variances if rows were independent.
        noise: (2,), the further variance that comes and goes from one batch to the next.
    """

    def __init__(self, batch: Ints, logits: Floats, outcomes: Floats, weights: Floats) -> None:
        def means(values: Floats) -> Floats:
            totals = np.column_stack([np.bincount(batch, weights * x) for x in values])
            return np.asarray(totals / rows)

        rows, risk = np.bincount(batch, weights)[:, None], expit(logits)
        terms = np.array([np.ones(len(risk)), logits - weights @ logits / (weights.sum() or 1)])
        errors = terms * (outcomes - risk)
        self.mean = means(errors)
        # The larger of the two keeps one unlikely event from counting as a great many SDs.
        self.variance = np.maximum(means(errors**2), means(terms**2 * risk * (1 - risk))) / rows
        self.variance += 1e-300
        self.noise = np.zeros(2)
        if len(rows) > _NEIGHBOURS:
            steps = np.diff(self.mean, axis=0) ** 2 / (self.variance[1:] + self.variance[:-1])
            excess = np.median(steps, axis=0) / _MEDIAN_CHI_SQUARED - 1
            self.noise = excess.clip(0) * np.median(self.variance, axis=0)

    @property
    def credit(self) -> Floats:
        """(batch,): what a row is worth, given that it shares its batch's noise."""
        return np.asarray(self.variance[:, 0] / (self.variance[:, 0] + self.noise[0]))

    @property
    def suspect(self) -> NDArray[np.bool_]:
        """Far out on the same side of the batches before it and of those after it. The last may
        instead be the start of a lasting change."""
        spread, sides = self.variance + self.noise, []
        for way in (1, -1):
            level, usual = (
                pd.DataFrame(each[::way]).rolling(_NEIGHBOURS, 1).median().shift().to_numpy()[::way]
                for each in (self.mean, spread)
            )
            sides.append((self.mean - level) / np.sqrt(spread + usual / 2))
        far = (np.fmin(*sides) > _SUSPECT_Z) | (np.fmax(*sides) < -_SUSPECT_Z)
        return np.asarray(far.any(axis=1))
