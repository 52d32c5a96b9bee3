"""Exact inference behind the methods' interface, so that it can be asked about test rows."""

import numpy as np

from marblr.inference.logistic.exact.likelihood import score_rows, whiten
from marblr.inference.logistic.exact.samplers.particles import PathParticles
from marblr.inference.logistic.exact.samplers.paths import last_levels
from marblr.models.logistic import MarBLR
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, Rng

PARTICLES = 2048


class ExactRun:
    """One run of the sequential Monte Carlo behind `run_filter(method="smc")`.

    It is given the stream in advance, since rejuvenation rereads past rows, and learns its next
    batch at each `update`.
    """

    def __init__(self, model: MarBLR, stream: Stream, rng: Rng) -> None:
        self._model, self._rng, self._learnt = model, rng, 0
        self._cloud = PathParticles(model, stream, PARTICLES, rng, lambda _: None)

    @property
    def mean(self) -> Floats:
        level = np.exp(self._cloud.log_weight) @ last_levels(self._cloud.paths)
        theta: Floats = self._model.theta_init + self._model.scale @ level
        return theta

    def predict(self, features: Floats) -> Floats:
        model, levels = self._model, last_levels(self._cloud.paths).copy()
        if self._learnt:
            shifted = np.flatnonzero(self._rng.random(len(levels)) < model.alpha)
            levels[shifted] += self._rng.normal(0, np.sqrt(model.delta2), (len(shifted), model.d))
        rows = whiten(model, Stream(features, np.zeros(len(features))), model.scale)
        points, weights = np.ascontiguousarray(levels.T), np.exp(self._cloud.log_weight)
        return score_rows(rows, 0, len(features), points, weights)[1]

    def update(self, features: Floats, outcomes: Floats) -> float:
        self._learnt += 1
        return self._cloud.step(self._learnt - 1)[1]
