"""`assess`: does the model fit these data?

The model is set against five families that start from its own prior for θ_1, and its forecasts of
each batch's events are checked. A family's evidence is the mean over a lattice of its settings.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from marblr.inference.logistic.filtering import run_filter
from marblr.models.average import Model, ModelAverage, check_problem, has_passing
from marblr.models.likelihood import row_log_likelihoods
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Seed
from marblr.support.progress import progress_bar
from marblr.validation.event_counts import FAULTS, check_scores, predict_counts
from marblr.validation.evidence import Cell, explore, quick_log_evidence

OWN, LOCKED, STATIC = "your model", "locked", "BLR"
SHIFTS, PASSING, BOTH = "shifts", "passing effects", "shifts and passing effects"
# Under the model, one family passes this Bayes factor with a chance of at most its inverse, and
# the three tests together fall below this p-value with that chance.
DECISIVE, FALSE_ALARM = 1000, 0.001

_CHANCES = {SHIFTS: (0.003, 0.01, 0.03, 0.1, 0.3, 1.0), PASSING: (0.01, 0.1, 1.0)}
_SETTINGS = {SHIFTS: ("alpha", "delta2"), PASSING: ("passing_chance", "passing_size")}
_LOGIT_VARIANCES = 10 ** np.arange(-3.5, 3.1, 0.5)  # that an effect adds to a typical row
_MARGIN = 4.0  # nats below the best, at which a lattice is explored no further


@dataclass(frozen=True, repr=False)
class Assessment:
    """What `assess` returns. It prints as its findings and tables.

    Attributes:
        log_evidence: of the model and each family, as a fast filter estimates it.
        posterior: for `alpha`, `delta2`, `passing_chance` and `passing_size`, the probability of
            each value, in the best family that has that setting. Sizes are multiples of Σ_init.
        suggestion: the best settings of the simplest family that is as good as any.
        counts, tests: each batch's events against its forecast, and three tests of them.
        faults: what is wrong, in words. It is empty if nothing was found.
        notes: what was left out, and why.
    """

    log_evidence: "pd.Series[float]"
    posterior: dict[str, "pd.Series[float]"]
    suggestion: DynamicLogistic | None
    counts: pd.DataFrame
    tests: pd.DataFrame
    faults: list[str]
    notes: list[str]

    @property
    def fits(self) -> bool:
        return not self.faults

    @property
    def conclusion(self) -> str:
        if self.fits:
            favoured = _favoured(self.log_evidence)
            return f"No fault was found with the model. The data favour {favoured}."
        return f"The model does not fit: {'; '.join(self.faults)}."

    @property
    def bayes_factors(self) -> pd.DataFrame:
        """Each one's log evidence, and the log10 of its Bayes factor over the first."""
        factors = (self.log_evidence - self.log_evidence.iloc[0]) / np.log(10)
        return pd.DataFrame({"log_evidence": self.log_evidence, "log10_bayes_factor": factors})

    @property
    def settings(self) -> pd.DataFrame:
        """The posterior median of each setting, with a 90% interval."""
        rows = {
            name: chances.index[np.searchsorted(chances.cumsum(), [0.5, 0.05, 0.95])]
            for name, chances in self.posterior.items()
        }
        return pd.DataFrame(rows, ["median", "low", "high"]).T.rename_axis("setting")

    def __repr__(self) -> str:
        tables = [self.bayes_factors.round(1).to_string()]
        tables += [
            t.to_string(float_format="{:.2g}".format) for t in (self.settings, self.tests) if len(t)
        ]
        advice = [] if self.fits or not self.suggestion else [f"Try {self.suggestion}"]
        return "\n\n".join([self.conclusion, *tables, *advice, *self.notes])


def assess(model: Model, stream: Stream, seed: Seed = 0, *, progress: bool = True) -> Assessment:
    """Whether the model fits these data, and what would fit better.

    The figures come from the default filter, so they are not exact; `compare` says how near it is.
    """
    check_problem(model, stream)
    base, notes = model, []
    if isinstance(base, ModelAverage):
        base = base.models[run_filter(base, stream)["model_prob"].values[-1].argmax()]
    with progress_bar(100, "assessing", show=progress) as bar:
        families = _fit_families(base, stream, bar.update)
    evidence = {name: family.log_evidence for name, family in families.items()}
    if model.beta:
        notes.append("The model has no Bayes factor: under β, its evidence is not a probability.")
    else:
        evidence = {OWN: quick_log_evidence(model, stream)} | evidence
    log_evidence = pd.Series(evidence, name="log_evidence").rename_axis("model")

    counts = tests = pd.DataFrame()
    if stream.has_weights:
        notes.append(
            "The counts of events are not checked: the model does not predict weighted ones."
        )
    else:
        counts = predict_counts(model, stream, np.random.default_rng(seed))
        tests = check_scores(counts["score"].to_numpy())
    posterior: dict[str, pd.Series[float]] = {}
    for name in (SHIFTS, PASSING):
        chances = families[max(name, BOTH, key=evidence.__getitem__)].posterior[name]
        posterior |= dict(zip(_SETTINGS[name], (chances.sum(axis=1), chances.sum()), strict=True))
    suggestion = families[_simplest(log_evidence)].best
    faults = list(_faults(model, log_evidence, tests))
    return Assessment(log_evidence, posterior, suggestion, counts, tests, faults, notes)


class _Family(NamedTuple):
    log_evidence: float
    best: DynamicLogistic | None
    posterior: dict[str, pd.DataFrame]  # for each kind of effect, over (chance, size)


def _fit_families(
    base: DynamicLogistic, stream: Stream, done: Callable[[], object]
) -> dict[str, _Family]:
    """From the simplest on."""
    by_row = np.square(stream.features @ base.scale).sum(axis=1)
    typical = np.average(by_row, weights=stream.trials * stream.weights + 1e-300)
    sizes = [float(f"{size:.2g}") for size in _LOGIT_VARIANCES / (typical or 1)]

    def member(shift: Cell, passing: Cell) -> DynamicLogistic:
        cells = {SHIFTS: shift, PASSING: passing}.items()
        lists = ([(_CHANCES[name][at[0]], sizes[at[1]])] if at else [] for name, at in cells)
        return DynamicLogistic(base.theta_init, base.sigma_init, next(lists), next(lists))

    @cache
    def height(shift: Cell, passing: Cell) -> float:
        done()
        return quick_log_evidence(member(shift, passing), stream)

    def across(name: str, other: Cell) -> tuple[float, Cell, pd.DataFrame]:
        """Over one kind's settings, with the other's fixed: evidence, best cell and posterior."""
        shape = len(_CHANCES[name]), len(sizes)
        starts = [(1, 7), (shape[0] // 2, 5), (shape[0] - 1, 2), (shape[0] - 1, 5)]
        order = 1 if name == SHIFTS else -1
        heights = explore(lambda cell: height(*(cell, other)[::order]), shape, starts, _MARGIN)
        best = tuple(map(int, np.unravel_index(heights.argmax(), shape)))
        chances = pd.DataFrame(softmax(heights), list(_CHANCES[name]), sizes)
        return float(logsumexp(heights) - np.log(heights.size)), best, chances

    locked = row_log_likelihoods(stream, base.theta_init[None]).sum()
    families = {
        LOCKED: _Family(locked, None, {}),
        STATIC: _Family(height((), ()), member((), ()), {}),
    }
    evidence, shift, chances = across(SHIFTS, ())
    families[SHIFTS] = _Family(evidence, member(shift, ()), {SHIFTS: chances})
    evidence, passing, chances = across(PASSING, ())
    families[PASSING] = _Family(evidence, member((), passing), {PASSING: chances})

    # With both, the lattice is too large. Each kind is varied in turn, and near the best their
    # settings are taken as independent.
    for _ in range(2):
        shift = across(SHIFTS, passing)[1]
        passing = across(PASSING, shift)[1]
    (one, _, of_shifts), (other, _, of_passing) = across(SHIFTS, passing), across(PASSING, shift)
    posterior = {SHIFTS: of_shifts, PASSING: of_passing}
    families[BOTH] = _Family(
        one + other - height(shift, passing), member(shift, passing), posterior
    )
    return families


def _simplest(log_evidence: "pd.Series[float]") -> str:
    """The first family that is within a Bayes factor of 10 of the best."""
    families = log_evidence.drop(OWN, errors="ignore")
    return str((families > families.max() - np.log(10)).idxmax())


def _favoured(log_evidence: "pd.Series[float]") -> str:
    words = {LOCKED: "the locked model", STATIC: "BLR, with no change over time"}
    return words.get(name := _simplest(log_evidence), f"a model with {name}")


def _faults(model: Model, log_evidence: "pd.Series[float]", tests: pd.DataFrame) -> Iterator[str]:
    lead = log_evidence.max() - log_evidence.get(OWN, np.inf)
    if lead > np.log(DECISIVE):
        name = _simplest(log_evidence)
        missed = ["shifts that last"] * (SHIFTS in name and model.is_static)
        missed += ["effects that pass after one batch"] * (
            PASSING in name and not has_passing(model)
        )
        cause = (
            f"it misses {' and '.join(missed)}" if missed else "its settings do not suit the data"
        )
        factor = (log_evidence[name] - log_evidence[OWN]) / np.log(10)
        favoured = f"{_favoured(log_evidence)}, by a Bayes factor of 10^{factor:.0f}"
        yield f"{cause} (the data favour {favoured})"
    for test, (statistic, p_value) in zip(FAULTS, tests.to_numpy(), strict=False):
        if p_value < FALSE_ALARM / len(FAULTS):
            yield FAULTS[test][int(statistic > 0)]
