"""A reviser as JSON. docs/revising.md describes the format.

The file names each quantity and holds its own priors, so it depends neither on how a release
lays out its arrays nor on which members a release puts in the bank.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from marblr.inference.logistic.averaging import AveragedFilter
from marblr.inference.logistic.mixture.online import Components, OnlineFilter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.mixture.state import PASSING_PROB
from marblr.models.average import ModelAverage
from marblr.models.logistic import BLR, DynamicLogistic, MarBLR
from marblr.revision import averaging as at
from marblr.revision.averaging import Memory
from marblr.revision.bank import Bank, Member, carry_over
from marblr.revision.priors import check_kinds
from marblr.revision.single import Single
from marblr.support.arrays import Floats, finite_array, number_within
from marblr.support.atomic import atomic_path

FORMAT, VERSION = "marblr reviser", 3

type Json = dict[str, Any]

_SCALING = {"mean": at.MEAN, "sum_of_squares": at.SQUARES, "reach": at.REACH}


def save(
    path: str | os.PathLike[str], learner: Single | Bank | None, names: Sequence[str] | None
) -> None:
    saved: Json = {"format": FORMAT, "version": VERSION, "coef_names": names}
    if isinstance(learner, Single):
        if isinstance(learner.filter, AveragedFilter):
            saved["average"] = _describe_average(learner.filter)
        else:
            saved["filter"] = _describe_filter(learner.filter)
    elif learner:
        saved["bank"] = _describe_bank(learner)
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(saved, allow_nan=False) + "\n", "utf-8")


def load(path: str | os.PathLike[str]) -> tuple[Single | Bank | None, list[str] | None]:
    try:
        saved = json.loads(Path(path).read_bytes())
        if saved["format"] != FORMAT:
            raise ValueError(f"its format is {saved['format']!r}")
        if saved["version"] not in range(1, VERSION + 1):
            raise ValueError(f"it has format version {saved['version']}; upgrade marblr")
        if "filter" in saved:
            return Single(_restore_filter(saved["filter"])), saved["coef_names"]
        if "average" in saved:
            return Single(_restore_average(saved["average"])), saved["coef_names"]
        return _restore_bank(saved["bank"]) if "bank" in saved else None, saved["coef_names"]
    except (ValueError, TypeError, LookupError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} cannot be opened as a saved reviser: {reason}") from None


def _describe_belief(online: OnlineFilter) -> Json:
    parts = {name: part.tolist() for name, part in online.components._asdict().items()}
    return {
        "n_batches": online.n_batches,
        "shift_prob": online.shift_prob,
        **({} if online.passing_prob is None else {"passing_prob": online.passing_prob}),
        "vigilance": online.vigilance.tolist(),
        **parts,
    }


def _restore_belief(online: OnlineFilter, saved: Json) -> None:
    count, d = len(saved["log_weight"]), online.model.d
    shapes = {"log_weight": (count,), "mean": (count, d), "cov": (count, d, d)}
    skew = np.empty((count, 0, 0, 0))
    if np.size(saved["skew"]):
        skew = _array(saved, "skew", (count, d, d, d))
    log_weight, mean, cov = (_array(saved, *item) for item in shapes.items())
    vigilance = None
    if "vigilance" in saved:
        vigilance = _array(saved, "vigilance", (d + 1,))
    elif skew.size:  # version 1 held third cumulants
        skew = np.einsum("kabc,kia,kjb,klc->kijl", skew, *[np.linalg.inv(cov)] * 3, optimize=True)
    components = Components(log_weight, mean, cov, skew)
    n_batches = int(number_within("n_batches", saved["n_batches"], 0))
    shift_prob = number_within("shift_prob", saved["shift_prob"], 0, 1)
    carry_over(components, online, n_batches, shift_prob, vigilance)
    if online.model.passing:
        online.state[PASSING_PROB] = number_within("passing_prob", saved["passing_prob"], 0, 1)


def _describe_filter(online: OnlineFilter) -> Json:
    model = online.model
    described = model.to_dict()
    if isinstance(model, MarBLR):
        start = {name: described[name] for name in ("theta_init", "sigma_init")}
        described = start | {"alpha": model.alpha, "delta2": model.delta2}
    return described | {"settings": asdict(online.settings), "belief": _describe_belief(online)}


def _restore_filter(saved: Json) -> OnlineFilter:
    start = saved["theta_init"], saved["sigma_init"]
    if "alpha" in saved:
        drift = saved["alpha"], saved["delta2"]
        model: DynamicLogistic = MarBLR(*start, *drift) if any(drift) else BLR(*start)
    else:
        model = DynamicLogistic(*start, saved["shifts"], saved["passing"], saved["beta"])
    online = OnlineFilter(model, FilterSettings(**saved["settings"]))
    _restore_belief(online, saved["belief"])
    return online


def _describe_average(average: AveragedFilter) -> Json:
    return {
        "weights": average.model.weights.tolist(),
        # JSON has no infinity, which a weight of 0 would give.
        "log_prob": average.log_prob.clip(-1e300).tolist(),
        "filters": [_describe_filter(each) for each in average.filters],
    }


def _restore_average(saved: Json) -> AveragedFilter:
    filters = [_restore_filter(each) for each in saved["filters"]]
    model = ModelAverage([each.model for each in filters], saved["weights"])
    average = AveragedFilter(model, filters[0].settings)
    average.filters, average.log_prob = filters, _array(saved, "log_prob", (len(filters),))
    if abs(average.model_prob.sum() - 1) > 1e-6:
        raise ValueError("the models' probabilities do not add up to 1")
    return average


def _describe_bank(bank: Bank) -> Json:
    _, by_member, scaling, totals, columns = bank.memory
    return {
        "kinds": bank.kinds,
        "centre": bank.centre,
        "members": [member._asdict() for member in bank.members],
        "trust": totals[at.TRUST],
        "rows": totals[at.ROWS],
        "log_weight": by_member[at.LOG_WEIGHT].tolist(),
        "gain": by_member[at.GAIN].tolist(),
        "log_bayes_factor": by_member[at.EVIDENCE].tolist(),
        "columns": columns.tolist(),
        "scaling": {name: scaling[row].tolist() for name, row in _SCALING.items()},
        "beliefs": [_describe_belief(each) for each in bank.filters()] if len(columns) else [],
    }


def _restore_bank(saved: Json) -> Bank:
    bank = Bank(check_kinds(saved["kinds"]), [Member(**member) for member in saved["members"]])
    if saved["rows"] == 0:
        return bank
    bank.centre = float(saved["centre"])
    # The kernels trust these positions.
    columns = np.array([range(bank.d).index(j) for j in saved["columns"]], np.int64)
    filters = bank.fresh_filters(columns)
    for each, belief in zip(filters, saved["beliefs"], strict=True):
        _restore_belief(each, belief)

    by_member, scaling = bank.memory.by_member, np.empty((4, len(columns)))
    by_member[at.LOG_WEIGHT] = _array(saved, "log_weight", (len(filters),))
    by_member[at.GAIN] = _array(saved, "gain", (len(filters),))
    # Before version 3 the gain stood in for it.
    evidence = "log_bayes_factor" if "log_bayes_factor" in saved else "gain"
    by_member[at.EVIDENCE] = _array(saved, evidence, (len(filters),))
    scaling[at.IS_NUMBER] = np.array(bank.kinds)[columns] == "number"
    for name, row in _SCALING.items():
        scaling[row] = _array(saved["scaling"], name, (len(columns),))
    totals = [number_within("trust", saved["trust"], 0, 1), number_within("rows", saved["rows"], 0)]
    states = np.array([each.state for each in filters])
    bank.keep(Memory(states, by_member, scaling, np.array(totals), columns))
    return bank


def _array(saved: Json, name: str, shape: tuple[int, ...]) -> Floats:
    array = finite_array(name, saved[name], len(shape))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has {array.shape}")
    return array
