"""The drifting populations of the three simulations of Feng et al. (2022).

    x ~ N(0, 2² I) in ten dimensions,    y ~ Bernoulli(sigmoid(x'β))

β depends on the subgroup and on the regime in force. The authors drew each path of β once; the
values here are the ones that they drew, to three decimals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from marblr.support.arrays import Floats, Ints, Rng


class Patients(NamedTuple):
    """Rows with their subgroup, true risk and drawn outcome."""

    x: Floats
    group: Ints
    risk: Floats
    outcomes: Floats


@dataclass(frozen=True)
class Population:
    """Subgroups whose coefficients pass through regimes.

    Attributes:
        shares: (group,) the subgroups' sizes, as fractions.
        betas: (regime, group, 10). Regime 0 holds before the stream begins.
        schedule: (step,) the regime in force at each step of the stream.
    """

    shares: Floats
    betas: Floats
    schedule: Ints

    @property
    def shifts(self) -> list[int]:
        """The steps, from 0, at which a new regime begins within the stream."""
        return [int(step) + 1 for step in np.flatnonzero(np.diff(self.schedule))]

    def draw_before(self, rows: int, rng: Rng) -> Patients:
        """Rows from before the stream, with each subgroup at exactly its share."""
        counts = np.rint(rows * self.shares).astype(np.int64)
        return self._draw(0, np.repeat(np.arange(len(counts)), counts), rng)

    def draw_stream(self, rng: Rng) -> Patients:
        group = rng.choice(len(self.shares), len(self.schedule), p=self.shares)
        return self._draw(self.schedule, group, rng)

    def draw_tests(self, rows: int, rng: Rng) -> dict[int, Patients]:
        """For each regime of the stream, the same `rows` of each subgroup with new outcomes."""
        base = self._draw(0, np.repeat(np.arange(len(self.shares)), rows), rng)
        return {
            int(regime): self._with_outcomes(regime, base.x, base.group, rng)
            for regime in np.unique(self.schedule)
        }

    def _draw(self, regime: int | Ints, group: Ints, rng: Rng) -> Patients:
        x = rng.normal(0, 2, (len(group), self.betas.shape[-1]))
        return self._with_outcomes(regime, x, group, rng)

    def _with_outcomes(self, regime: int | Ints, x: Floats, group: Ints, rng: Rng) -> Patients:
        risk = expit((x * self.betas[regime, group]).sum(axis=1))
        return Patients(x, group, risk, (rng.random(len(x)) < risk).astype(np.float64))


type _Beta = Sequence[float]


def _population(
    shares: Sequence[float],
    before: Sequence[_Beta],
    regimes: Sequence[Sequence[_Beta]],
    steps: Sequence[int],
    cycles: int = 1,
) -> Population:
    """Each regime gives each subgroup's leading coefficients. The others never change."""
    betas = np.repeat([before], len(regimes) + 1, axis=0)
    betas[1:, :, : len(regimes[0][0])] = regimes
    schedule = np.tile(np.repeat(np.arange(1, len(betas)), steps), cycles)
    return Population(np.array(shares), betas, schedule)


def _undivided(
    before: _Beta, regimes: Sequence[_Beta], steps: Sequence[int], cycles: int = 1
) -> Population:
    return _population([1.0], [before], [[beta] for beta in regimes], steps, cycles)


_SHARES = (0.2, 0.8)
_BEFORE_1 = ([-0.6] * 5 + [-0.4] * 5, [-0.4] * 5 + [-0.6] * 5)
_SHIFTED_1 = (
    (-0.406, -0.174, -0.481, -0.379, -0.399, -0.277, -0.022, 0.164),
    (-0.256, -0.085, -0.312, -0.237, -0.251, -0.509, -0.320, -0.182),
)
_DECAY_A = (
    (-0.571, -0.537, -0.582, -0.567, -0.570, -0.382, -0.344, -0.316),
    (-0.250, -0.370, -0.449, -0.257, -0.376, -0.288, -0.168, -0.067),
)
_DECAY_B = (
    (-0.371, -0.337, -0.382, -0.367, -0.370, -0.582, -0.544, -0.516),
    (-0.181, -0.249, -0.317, -0.184, -0.265, -0.495, -0.403, -0.326),
    (-0.132, 0.128, -0.239, -0.125, -0.116, -0.433, -0.220, -0.151),
)
_DECAY_1 = [(_DECAY_A[a], _DECAY_B[b]) for a, b in ((0, 0), (0, 1), (1, 1), (1, 2))]

_BEFORE_2 = (-0.269, -0.381, -0.376, -0.404, -0.307, -0.465, -0.263, -0.388, -0.334, -0.362)
_SHIFTED_2 = (-0.135, -0.071, -0.303, -0.018, -0.014, -0.168)
_DECAY_2 = (
    (-0.194, -0.240, -0.358, -0.390, -0.085, -0.446),
    (-0.182, -0.206, -0.347, -0.316, -0.071, -0.391),
    (-0.174, -0.188, -0.322, -0.286, -0.066, -0.332),
    (-0.140, -0.136, -0.303, -0.235, -0.059, -0.278),
    (-0.114, -0.122, -0.285, -0.214, -0.004, -0.232),
    (-0.087, -0.105, -0.238, -0.168, 0.037, -0.216),
)

_BEFORE_3 = (-0.261, -0.328, -0.345, -0.443, -0.364, -0.368, -0.354, -0.381, -0.352, -0.374)
_SHIFTED_3 = (0.163, 0.095, 0.081, 0.113, -0.084, -0.041)
_DECAY_3 = (
    (-0.223, -0.070, -0.097, -0.152, -0.215, -0.273),
    (-0.146, -0.037, -0.062, -0.099, -0.189, -0.226),
    (-0.106, -0.019, -0.012, -0.090, -0.171, -0.215),
    (-0.076, 0.016, 0.043, -0.052, -0.160, -0.179),
    (-0.062, 0.032, 0.045, -0.036, -0.100, -0.171),
    (-0.027, 0.086, 0.066, -0.034, -0.063, -0.138),
)
_DECAY_STEPS = (20, 30, 60, 100, 120, 170)

SCENARIO_1 = {
    "initial-shift": _population(_SHARES, _BEFORE_1, [_SHIFTED_1], [500]),
    "decay": _population(_SHARES, _BEFORE_1, _DECAY_1, [100, 100, 100, 200]),
}
SCENARIO_2 = {
    "initial-shift": _undivided(_BEFORE_2, [_SHIFTED_2], [500]),
    "cyclical": _undivided(_BEFORE_2, _DECAY_2[1:4], [55, 55, 55], cycles=3),
    "decay": _undivided(_BEFORE_2, _DECAY_2, _DECAY_STEPS),
}
SCENARIO_3 = {
    "initial-shift": _undivided(_BEFORE_3, [_SHIFTED_3], [500]),
    "decay": _undivided(_BEFORE_3, _DECAY_3, _DECAY_STEPS),
}
