"""What a series of d sites does between two changepoints: a normal-inverse-gamma regression.

    y_t | w, s ~ N(ρ y_{t−1} + X_t w, s I),    w | s ~ N(m₀, s V₀),    s ~ InvGamma(a₀, b₀)

All sites share the variance s, V₀ is diagonal, and ρ is known and usually 0. The models differ in
X_t, which is affine in the segment's age and in the last few values. Those values reach back
across changepoints.
"""

from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marblr.support.arrays import Floats, count_at_least, finite_array, number_within


class Regressor(NamedTuple):
    """`fixed + ageing × age + neighbours @ y[t − lag]` at each site, plus `opening` at age 0."""

    fixed: float = 0.0
    ageing: float = 0.0
    lag: int = 0
    neighbours: Floats | None = None
    opening: float = 0.0


class Design(NamedTuple):
    """A segment model laid out for d sites.

    The sites fall into `blocks` equal groups, and each group has q coefficients to itself.
    """

    blocks: int
    fixed: Floats  # (site, q)
    ageing: Floats  # (site, q)
    opening: Floats  # (site, q)
    lagged: Floats  # (site, q, lag, site)
    prior_mean: Floats  # (blocks × q,)
    prior_variance: Floats  # (blocks × q,), the diagonal of V₀
    a0: float
    b0: float
    persistence: float

    def offset(self, recent: Floats) -> Floats:
        """ρ y_{t−1} as (..., site), from `recent` (..., lag, site) with the latest lag first."""
        latest: Floats = np.nansum(recent[..., :1, :], axis=-2)
        return self.persistence * latest

    def rows(self, recent: Floats, age: ArrayLike) -> Floats:
        """The regressors, as (..., site, q)."""
        lags = np.nan_to_num(recent[..., : self.lagged.shape[2], :])
        past: Floats = np.einsum("jils,...ls->...ji", self.lagged, lags)
        by_age = np.multiply.outer(age, self.ageing) + np.multiply.outer(
            np.equal(age, 0), self.opening
        )
        return np.asarray(self.fixed + by_age + past)

    def matrix(self, recent: Floats, age: ArrayLike) -> Floats:
        """X_t as (..., site, coefficient): each site's regressors, in its own block's columns."""
        rows, (d, q) = self.rows(recent, age), self.fixed.shape
        membership = np.repeat(np.eye(self.blocks), d // self.blocks, axis=0)
        spread: Floats = membership[:, :, None] * rows[..., None, :]
        return spread.reshape(*rows.shape[:-1], self.blocks * q)


@dataclass(frozen=True)
class SegmentModel:
    """The prior and the coupling that all segment models share. A subclass lists its regressors.

    Args:
        a0, b0: the shape and scale of the noise variance's prior, in the series' squared units.
        mean: m₀, one number or one for each regressor, the intercept first.
        variance: the diagonal of V₀, given likewise. It is a multiple of the noise variance.
        persistence: ρ, the share of each site's last value that is known to carry over.
        coupling: "weak" gives each site its own coefficients, and "strong" shares them.
        intercept: "own" or "shared", if the intercept is not to follow `coupling`.
        name: a label for results and plots.
    """

    _: KW_ONLY
    a0: float = 1.0
    b0: float = 1.0
    mean: ArrayLike = 0.0
    variance: ArrayLike = 1.0
    persistence: float = 0.0
    coupling: Literal["weak", "strong"] = "weak"
    intercept: Literal["own", "shared"] | None = None
    name: str = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list) or hasattr(value, "shape"):
                vars(self)[name] = _as_tuples(np.asarray(value).tolist())  # which cannot change
        number_within("a0", self.a0, 1e-6)
        number_within("b0", self.b0, 1e-100)
        number_within("persistence", self.persistence, -1, 1)
        finite_array("mean", np.atleast_1d(self.mean), ndim=1)
        if (finite_array("variance", np.atleast_1d(self.variance), ndim=1) <= 0).any():
            raise ValueError(f"variance must be positive, but is {self.variance!r}")
        if self.coupling not in ("weak", "strong"):
            raise ValueError(f"coupling must be 'weak' or 'strong', but is {self.coupling!r}")
        if self.intercept not in ("own", "shared", None):
            raise ValueError(f"intercept must be 'own' or 'shared', but is {self.intercept!r}")

    @property
    def label(self) -> str:
        return self.name or type(self).__name__.lower()

    def regressors(self, d: int) -> list[Regressor]:
        """The regressors of d sites, the intercept first."""
        raise NotImplementedError

    def design(self, d: int) -> Design:
        terms = self.regressors(d)
        q, lags = len(terms), max(self.persistence != 0, *(term.lag for term in terms))
        scalars = self.a0, self.b0, self.persistence
        parts = [(term.fixed, term.ageing, term.opening) for term in terms]
        fixed, ageing, opening = (np.tile(part, (d, 1)) for part in np.array(parts, np.float64).T)
        lagged = np.zeros((d, q, int(lags), d))
        for i, term in enumerate(terms):
            if term.lag:
                lagged[:, i, term.lag - 1] = term.neighbours
        mean, variance = (self._per_regressor(name, q) for name in ("mean", "variance"))

        shared = np.full(q, self.coupling == "strong")
        if self.intercept is not None:
            shared[0] = self.intercept == "shared"
        if not shared.any():
            prior = np.tile(mean, d), np.tile(variance, d)
            return Design(d, fixed, ageing, opening, lagged, *prior, *scalars)
        # One block, in which a regressor that is not shared takes a column for each site.
        source = np.repeat(np.arange(q), np.where(shared, 1, d))
        uses = np.hstack([np.ones((d, 1)) if one else np.eye(d) for one in shared])
        columns = fixed[:, source] * uses, ageing[:, source] * uses, opening[:, source] * uses
        lagged = lagged[:, source] * uses[:, :, None, None]
        return Design(1, *columns, lagged, mean[source], variance[source], *scalars)

    def _per_regressor(self, name: str, q: int) -> Floats:
        values = np.atleast_1d(np.asarray(getattr(self, name), dtype=np.float64))
        if len(values) not in (1, q):
            raise ValueError(
                f"{name} must be one number or {q}, one for each regressor of the "
                f"{self.label} model, but has {len(values)}"
            )
        return np.broadcast_to(values, q)


@dataclass(frozen=True)
class Constant(SegmentModel):
    """A level."""

    def regressors(self, d: int) -> list[Regressor]:
        return [Regressor(fixed=1)]


@dataclass(frozen=True)
class Trend(SegmentModel):
    """A level at the segment's first point, and a slope per time step."""

    def regressors(self, d: int) -> list[Regressor]:
        return [Regressor(fixed=1), Regressor(ageing=1)]


@dataclass(frozen=True)
class Walk(SegmentModel):
    """A random walk: a drift at each row, and a jump at the segment's first."""

    persistence: float = field(default=1.0, kw_only=True)

    def regressors(self, d: int) -> list[Regressor]:
        return [Regressor(fixed=1), Regressor(opening=1)]


@dataclass(frozen=True)
class Autoregressive(SegmentModel):
    """An intercept, and each site's own last `lags` values. With `trend`, last of all a slope."""

    lags: int = 1
    trend: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        count_at_least("lags", self.lags, 1)

    def neighbourhoods(self, d: int) -> list[Floats]:
        return [np.eye(d)]

    def regressors(self, d: int) -> list[Regressor]:
        past = [
            Regressor(lag=lag, neighbours=neighbours)
            for lag in range(1, self.lags + 1)
            for neighbours in self.neighbourhoods(d)
        ]
        return [Regressor(fixed=1), *past, *[Regressor(ageing=1)] * self.trend]


@dataclass(frozen=True, kw_only=True)
class Spatial(Autoregressive):
    """A vector autoregression: for each lag, a site's own value and the sum over each ring.

    Ring j of a site holds the other sites at a distance in [cutoffs[j], cutoffs[j + 1]).

    Args:
        distances: (site, site), in the order of the series' columns.
        cutoffs: at least two increasing distances.
    """

    distances: ArrayLike = field(repr=False)
    cutoffs: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        if (finite_array("distances", self.distances, ndim=2) < 0).any():
            raise ValueError("distances must not be negative")
        cutoffs = finite_array("cutoffs", self.cutoffs, ndim=1)
        if len(cutoffs) < 2 or (np.diff(cutoffs) <= 0).any():
            raise ValueError(f"cutoffs must be two or more increasing distances, not {cutoffs}")

    def neighbourhoods(self, d: int) -> list[Floats]:
        distances, own = np.asarray(self.distances), np.eye(d)
        if distances.shape != (d, d):
            raise ValueError(f"distances has shape {distances.shape}, but the series has {d} sites")
        return [own] + [
            (1 - own) * ((near <= distances) & (distances < far))
            for near, far in pairwise(np.asarray(self.cutoffs))
        ]


def _as_tuples(values: object) -> object:
    return tuple(map(_as_tuples, values)) if isinstance(values, list) else values
