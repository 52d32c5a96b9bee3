"""The likelihood in coordinates u where the prior is N(0, I).

θ = θ_init + A u for any A with AA' = Σ_init, so a row's logit is offset + z'θ_init + (A'z)'u.
All the exact references work in these coordinates.
"""

from typing import NamedTuple

import numpy as np

from marblr.models.logistic import DynamicLogistic, batches_of
from marblr.models.row_terms import row_terms
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Ints
from marblr.support.compiled import inner_kernel, kernel, subroutine
from marblr.support.fastmath import exp, log
from marblr.support.progress import short_calls

# A product of this many factors, each at most 2, cannot overflow.
CHUNK = 512


class Rows(NamedTuple):
    """A stream's rows in time order."""

    columns: Floats  # (coef, row)
    base: Floats  # (row,): the logit at u = 0
    sign: Floats  # (row,): +1 for an event, −1 for none
    weight: Floats
    beta: float
    plain: bool  # β is 0 and every weight 1, so that many rows can share one logarithm

    def take(self, chosen: Ints) -> "Rows":
        by_row = (np.ascontiguousarray(part[..., chosen]) for part in self[:4])
        return Rows._make([*by_row, self.beta, self.plain])


def whiten(model: DynamicLogistic, stream: Stream, scale: Floats) -> Rows:
    features, outcomes, weights, offset, _ = batches_of(model, stream)
    columns = np.einsum("ij,jk->ki", features, scale, order="C")
    base = offset + np.einsum("ij,j->i", features, model.theta_init)
    plain = not model.beta and bool((weights == 1).all())
    return Rows(columns, base, 2 * outcomes - 1, weights.copy(), model.beta, plain)


@inner_kernel
def write_logits(rows: Rows, first: int, u: Floats, logits: Floats) -> None:
    """The logits at one point of as many rows, from `first` on, as `logits` has room for."""
    base = rows.base[first:]
    for i in range(len(logits)):
        logits[i] = base[i]
    for j in range(len(u)):
        coefficient, column = u[j], rows.columns[j][first:]
        for i in range(len(logits)):
            logits[i] += coefficient * column[i]


@subroutine
def log_likelihood_at(rows: Rows, first: int, stop: int, u: Floats, scratch: Floats) -> float:
    """The log likelihood of many rows at one point. `scratch` has length CHUNK."""
    total = 0.0
    for start in range(first, stop, CHUNK):
        logits, sign = scratch[: min(CHUNK, stop - start)], rows.sign[start:]
        write_logits(rows, start, u, logits)
        product, weight = 1.0, rows.weight[start:]
        for i in range(len(logits) if rows.beta else 0):
            total += weight[i] * row_terms(sign[i] * logits[i], rows.beta)[0]
        for i in range(0 if rows.plain or rows.beta else len(logits)):
            total += weight[i] * row_terms(sign[i] * logits[i], 0.0)[0]
        for i in range(len(logits) if rows.plain else 0):
            margin = sign[i] * logits[i]
            total += margin if margin < 0 else 0.0
            product *= 1 + exp(-abs(margin))
        total -= log(product)
    return total


def score_rows(
    rows: Rows, first: int, stop: int, points: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """The log likelihood of these rows at each of many points (coef, point), and each row's
    risk summed over the points with `weight`."""
    log_likelihood, risk = np.zeros(len(weight)), np.zeros(stop - first)
    for part in short_calls(len(risk), points.size):
        _add_scores(rows, first + part.start, points, weight, log_likelihood, risk[part])
    return log_likelihood, risk


@kernel
def _add_scores(
    rows: Rows, first: int, points: Floats, weight: Floats, log_likelihood: Floats, risk: Floats
) -> None:
    """Neighbouring rows of one weight share a logarithm."""
    stop = first + len(risk)
    logit_space, product_space = np.empty(CHUNK), np.ones(CHUNK)
    for start in range(0, len(weight), CHUNK):
        size = min(CHUNK, len(weight) - start)
        logits, product = logit_space[:size], product_space[:size]
        total, share = log_likelihood[start:], weight[start:]
        for row in range(first, stop):
            logits[:] = rows.base[row]
            for j in range(len(points)):
                entry, axis = rows.columns[j, row], points[j][start:]
                for i in range(size):
                    logits[i] += entry * axis[i]
            sign, copies, expected = rows.sign[row], rows.weight[row], 0.0
            plain = 0.0 if rows.beta else copies
            for i in range(size):
                odds = exp(-abs(logits[i]))
                expected += share[i] * (odds if logits[i] < 0 else 1.0) / (1 + odds)
                total[i] += plain * sign * logits[i] if sign * logits[i] < 0 else 0.0
                product[i] *= 1 + odds
            risk[row - first] += expected
            for i in range(size if rows.beta else 0):
                total[i] += copies * row_terms(sign * logits[i], rows.beta)[0]
            if row + 1 == stop or row % CHUNK == 0 or rows.weight[row + 1] != copies:
                for i in range(size):
                    total[i] -= plain * log(product[i])
                    product[i] = 1.0
