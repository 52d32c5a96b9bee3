"""Fast filters beside an exact reference, like with like."""

from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from marblr.inference.logistic.answers import Moments
from marblr.inference.logistic.filtering import run_filter
from marblr.inference.logistic.mixture.settings import MIXTURE, PAPER, from_paper_to_mixture
from marblr.models.average import Model, check_problem
from marblr.models.logistic import DynamicLogistic, MarBLR, beyond_marblr
from marblr.models.program import Program
from marblr.models.stream import Stream
from marblr.support.arrays import Seed, number_within
from marblr.support.text import with_error
from marblr.validation.assessment import Assessment, assess
from marblr.validation.comparison.checkpoints import choose_checkpoints
from marblr.validation.comparison.contenders import (
    Contender,
    Contenders,
    Run,
    name_contenders,
    run_contender,
    why_not,
)
from marblr.validation.comparison.errors import measure_errors
from marblr.validation.comparison.judging import describe_scope, doubt_evidence, judge
from marblr.validation.comparison.references import METHODS, Plan, Reference, given_reference
from marblr.validation.comparison.verdicts import Tolerance, Verdict
from marblr.validation.regret.regrets import TypeIRegret, type_i_regret

_FORMAT = {"format": "marblr-comparison", "version": 1}
# Each measure's heading, and how many digits it deserves.
MEASURES = {
    "mean_error": ("mean error (SDs)", 2),
    "sd_ratio": ("SD ratio", 3),
    "coverage": ("exact mass in 95% interval", 3),
    "wasserstein": ("Wasserstein distance (SDs)", 2),
    "risk_error": ("risk error", 2),
    "shift_prob_error": ("shift probability error", 2),
    "passing_prob_error": ("passing probability error", 2),
    "log_evidence_error": ("log evidence error (total)", 2),
    "joint_mean_error": ("mean error, worst direction", 2),
    "joint_sd_ratio": ("SD factor, worst direction", 3),
    "kl": ("KL divergence, as Gaussians", 2),
    "relative_risk_error": ("relative risk error", 2),
    "log_loss": ("log loss", 4),
    "exact_log_loss": ("exact log loss", 4),
}
_MOMENTS = ["theta_mean", "theta_cov"]
_FROM_QUANTILES = ("coverage", "wasserstein")
_ADVICE = {
    "paper": "Try the default filter, 'mixture'",
    "mixture": "Try FilterSettings(components=256), a narrower prior, or an exact method",
}
_GENERAL_ADVICE = "Its errors over time show where it first goes wrong"


@dataclass(frozen=True, repr=False)
class LogisticFindings:
    """How far each filter is from the exact posterior.

    Attributes:
        verdicts, runs: by filter name.
        errors: by name, for the filters that did not fail; see `measure_errors`.
        regrets: Type I regret by each filter's own estimate of the evidence, if it gives one.
        attribution: the printed filter's mean error as its departures are removed in turn.
            It is empty unless "paper" is among the filters.
    """

    model: Model | Program
    stream: Stream
    reference: Reference
    tolerance: Tolerance
    verdicts: dict[str, Verdict]
    runs: dict[str, Run]
    errors: dict[str, xr.Dataset]
    regrets: dict[str, TypeIRegret]
    attribution: pd.DataFrame
    notes: list[str]

    @classmethod
    def measure(
        cls,
        model: Model | Program,
        stream: Stream,
        *,
        tolerance: Tolerance,
        seed: Seed,
        progress: bool,
        filters: Contenders = ("mixture", "paper"),
        reference: str | Moments | xr.Dataset | Reference = "auto",
        effort: float | None = None,
    ) -> Self:
        """See `marblr.compare`."""
        if isinstance(model, Program):
            model.to_pymc(stream)
            if isinstance(reference, str) and reference in ("grid", "smc"):
                raise ValueError(
                    f"a Program is sampled by PyMC, so reference cannot be {reference!r}"
                )
        else:
            check_problem(model, stream)
        contenders, notes = _applicable(name_contenders(filters), model)
        efforts = (1, 3) if effort is None else (number_within("effort", effort, 0),)
        named = isinstance(reference, str) and reference in METHODS
        given = None if named else given_reference(reference, model, stream)
        runs = {name: run_contender(each, model, stream) for name, each in contenders.items()}
        results = {name: run.result for name, run in runs.items() if run.result is not None}
        own = {name: each for name, each in contenders.items() if isinstance(each, str)}

        # Checkpoints go where the filters stray from this.
        default = next((results[name] for name in results if own.get(name) == "mixture"), None)
        if isinstance(model, Program):
            if not results:
                raise ValueError(f"no filter gave an answer: {next(iter(runs.values())).failure}")
            default = next(iter(results.values()))
        elif default is None:
            default = run_filter(model, stream, progress=progress)
        checkpoints = cache(
            lambda: choose_checkpoints(results.values(), default, stream, tolerance)
        )
        plan, rng = Plan(model, stream, default, checkpoints), np.random.default_rng(seed)
        method = reference if isinstance(reference, str) else ""
        for attempt in efforts:
            exact = given or plan.run(method, rng, attempt, progress)
            errors = {
                name: measure_errors(fast, exact.result, stream) for name, fast in results.items()
            }
            verdicts = {
                name: judge(errors[name], tolerance, exact.converged)
                if name in errors
                else Verdict("failed", run.failure)
                for name, run in runs.items()
            }
            if given or all(verdict.status != "inconclusive" for verdict in verdicts.values()):
                break
            # Where particles have lost their way, chains are the better second try.
            method = "mcmc" if method == "auto" and not exact.converged else exact.method
        for name, fast in results.items():
            verdict = verdicts[name]
            unchecked = "log_evidence_error" not in errors[name] and not isinstance(model, Program)
            if verdict.status == "agrees" and unchecked:
                from_default = measure_errors(fast, default, stream)
                verdict = doubt_evidence(from_default, tolerance) or verdict
            parts = [verdict.reason, describe_scope(fast, exact.result, errors[name])]
            if verdict.status == "differs":
                parts.append(_ADVICE.get(own.get(name, ""), _GENERAL_ADVICE))
            verdicts[name] = verdict._replace(reason=". ".join(parts))

        found = {name: _regret(model, stream, fast) for name, fast in results.items()}
        regrets = {name: regret for name, regret in found.items() if regret}
        notes += [f"{name}: {regret}" for name, regret in regrets.items() if regret.breaches.size]
        if beyond := beyond_marblr(model):
            notes.append(f"Regret is left out: its bounds do not apply to {beyond}.")
        attribution = pd.DataFrame()
        if any(own.get(name) == "paper" for name in results):
            attribution = attribute_error(cast(Model, model), stream, exact.result, default)
        if any(fast.attrs["gaussian"] for fast in results.values()):
            notes.append("* assumes a Gaussian, as the filter gave no quantiles, draws or mixture.")
        return cls(
            model, stream, exact, tolerance, verdicts, runs, errors, regrets, attribution, notes
        )

    @property
    def results(self) -> dict[str, xr.Dataset]:
        """The answers of the filters that did not fail."""
        return {name: run.result for name, run in self.runs.items() if run.result is not None}

    @property
    def exact_regret(self) -> TypeIRegret | None:
        """Type I regret of the reference, if it gives the evidence."""
        return _regret(self.model, self.stream, self.reference.result)

    @cached_property
    def assessment(self) -> Assessment | None:
        """Whether the model itself fits, as `marblr.assess` says. A Program has none."""
        return None if isinstance(self.model, Program) else assess(self.model, self.stream)

    @property
    def figures(self) -> pd.DataFrame:
        """The overall figures as numbers, with a row for each filter."""
        rows = {name: self._summary(name) for name in self.verdicts}
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("filter")
        return table.drop(columns=["reason", "regret"]).astype({"seconds": float})

    @property
    def table(self) -> pd.DataFrame:
        """The overall figures as text, with a column for each filter."""
        columns = {}
        for name, verdict in self.verdicts.items():
            figures, run = self._overall(name), self.runs[name]
            assumed = (
                _FROM_QUANTILES if run.result is not None and run.result.attrs["gaussian"] else ()
            )
            cells = {
                heading: with_error(*figures.get(measure, (np.nan, 0)), digits)
                + "*" * (measure in assumed)
                for measure, (heading, digits) in MEASURES.items()
                if measure != "passing_prob_error" or "passing_prob" in self.reference.result
            }
            columns[name] = {
                "verdict": verdict.status,
                **cells,
                "seconds": with_error(run.seconds, 0),
            }
        return pd.DataFrame(columns)

    def to_dict(self) -> dict[str, Any]:
        """The verdicts and overall figures in plain types, as `summary.json` holds them."""
        model, stream, reference = self.model, self.stream, self.reference
        return {
            **_FORMAT,
            "stream": {
                "source": stream.source,
                "rows": stream.n_rows,
                "batches": stream.n_batches,
                "events": int(stream.outcomes.sum()),
                "coefficients": list(stream.coef_names),
            },
            "model": {
                "name": type(model).__name__,
                **model.to_dict(),
                **(
                    {"alpha": model.alpha, "delta2": model.delta2}
                    if isinstance(model, MarBLR)
                    else {}
                ),
            },
            "reference": {
                "method": reference.method,
                "converged": reference.converged,
                "description": reference.description,
                "seconds": None if np.isnan(reference.seconds) else reference.seconds,
            },
            "tolerance": asdict(self.tolerance),
            "filters": {name: self._summary(name) for name in self.verdicts},
            "attribution": self.attribution.to_dict("records"),
        }

    def _summary(self, name: str) -> dict[str, Any]:
        seconds, verdict = self.runs[name].seconds, self.verdicts[name]
        summary: dict[str, Any] = {"verdict": verdict.status, "reason": verdict.reason}
        for measure, (value, se) in self._overall(name).items():
            summary |= {measure: value, f"{measure}_se": se}
        summary["seconds"] = None if np.isnan(seconds) else seconds
        summary["regret"] = self.regrets[name].to_dict() if name in self.regrets else None
        return summary

    def _overall(self, name: str) -> dict[str, tuple[float, float]]:
        errors = self.errors.get(name, xr.Dataset())
        return {
            measure: (errors[f"{measure}_overall"].item(), errors[f"{measure}_overall_se"].item())
            for measure in MEASURES
            if measure in errors
        }

    @property
    def heading(self) -> str:
        took = "" if np.isnan(self.reference.seconds) else f" ({self.reference.seconds:.1f} s)"
        return f"Reference: {self.reference.description}{took}"

    def to_datatree(self) -> xr.DataTree:
        """The groups `reference`, `filters` and `errors`; the last two have a `filter` axis."""
        groups = {"reference": self.reference.result.drop_dims("run", errors="ignore")}
        for group, members in (("filters", self.results), ("errors", self.errors)):
            if members:
                axis = xr.DataArray(list(members), dims="filter", name="filter")
                groups[group] = xr.concat(members.values(), axis, combine_attrs="drop")
        if self.stream.labels.dtype == object:
            for group, data in groups.items():
                times = data.coords.keys() & {"batch", "risk_batch"}
                groups[group] = data.assign_coords({time: data[time].astype(str) for time in times})
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=_FORMAT), **groups})


def _applicable(
    contenders: dict[str, Contender], model: Model | Program
) -> tuple[dict[str, Contender], list[str]]:
    """Those that apply to the model, and a note on each of the others."""
    reasons = {
        name: reason for name, each in contenders.items() if (reason := why_not(each, model))
    }
    if len(reasons) == len(contenders):
        raise ValueError(f"filters holds nothing to compare: {next(iter(reasons.values()))}")
    kept = {name: each for name, each in contenders.items() if name not in reasons}
    return kept, [f"{name} is left out: {reason}." for name, reason in reasons.items()]


def _regret(model: Model | Program, stream: Stream, result: xr.Dataset) -> TypeIRegret | None:
    if beyond_marblr(model) or "log_evidence" not in result:
        return None
    return type_i_regret(cast(DynamicLogistic, model), stream, result["log_evidence"].values)


def attribute_error(
    model: Model, stream: Stream, exact: xr.Dataset, default: xr.Dataset
) -> pd.DataFrame:
    """Remove the printed filter's departures one by one, and see how much error each takes along.

    The shares add up to the printed filter's mean error. They depend on the order, and one is
    negative where that departure had been cancelling another.
    """
    steps = {"nothing": PAPER} | from_paper_to_mixture()
    rows = []
    for departure, settings in steps.items():
        fast = default if settings == MIXTURE else run_filter(model, stream, settings)
        errors = measure_errors(fast[_MOMENTS], exact, stream)
        left = errors["mean_error_overall"].item(), errors["mean_error_overall_se"].item()
        rows.append((departure, *left))
    table = pd.DataFrame(rows, columns=["removed", "error_left", "error_left_se"])
    table.insert(1, "kind", ["as printed", "a different model", *["approximation"] * 4])
    table["share"] = -table["error_left"].diff().fillna(0)
    return table
