"""A reviser as JSON. docs/revising.md describes the format.

The file names each quantity and holds its own priors, so it depends neither on how a release
lays out its arrays nor on which members a release puts in the bank.
"""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict

import numpy as np

from marblr.inference.logistic.averaging import AveragedFilter
from marblr.inference.logistic.mixture.online import Components, OnlineFilter
from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.mixture.state import PASSING_PROB
from marblr.models.average import ModelAverage
from marblr.models.logistic import BLR, DynamicLogistic, MarBLR
from marblr.revision import scaling
from marblr.revision.bank import Bank, carry_over
from marblr.revision.members import Member
from marblr.revision.migration import migrate
from marblr.revision.priors import check_kinds
from marblr.revision.single import Single
from marblr.support.arrays import Floats, finite_array, number_within
from marblr.support.saved import Json, check_version, read_json

FORMAT, VERSION = "marblr reviser", 4

_SCALING = {
    "mean": scaling.MEAN,
    "weight": scaling.WEIGHT,
    "sum_of_squares": scaling.SQUARES,
    "reach": scaling.REACH,
    "stray_share": scaling.STRAY_SHARE,
}


def opening(path: str | os.PathLike[str]) -> AbstractContextManager[Json]:
    return read_json(path, "a saved reviser")


def describe(learner: Single | Bank | None, names: Sequence[str] | None) -> Json:
    saved: Json = {"format": FORMAT, "version": VERSION, "coef_names": names}
    if learner is None:
        return saved | {"unused": True}
    if isinstance(learner, Bank):
        return saved | {"bank": _describe_bank(learner)}
    if isinstance(learner.filter, AveragedFilter):
        return saved | {"average": _describe_average(learner.filter)}
    return saved | {"filter": _describe_filter(learner.filter)}


def restore(saved: Json) -> tuple[Single | Bank | None, list[str] | None]:
    check_version(saved, FORMAT, VERSION)
    saved = migrate(saved)
    if "filter" in saved:
        return Single(_restore_filter(saved["filter"])), saved["coef_names"]
    if "average" in saved:
        return Single(_restore_average(saved["average"])), saved["coef_names"]
    if saved.get("unused"):
        return None, None
    return _restore_bank(saved["bank"]), saved["coef_names"]


def _describe_belief(online: OnlineFilter) -> Json:
    components = online.components
    # JSON has no infinity, which a weight of 0 would give.
    components = components._replace(log_weight=components.log_weight.clip(-1e300))
    parts = {name: part.tolist() for name, part in components._asdict().items()}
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
    _check_probabilities("a belief's weights", log_weight)
    if not np.allclose(cov, cov.mT) or (np.diagonal(cov, 0, 1, 2) <= 0).any():
        raise ValueError("a belief's cov is not a covariance")
    vigilance = _array(saved, "vigilance", (d + 1,)) if "vigilance" in saved else None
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
        "log_prob": average.log_prob.clip(-1e300).tolist(),
        "filters": [_describe_filter(each) for each in average.filters],
    }


def _restore_average(saved: Json) -> AveragedFilter:
    filters = [_restore_filter(each) for each in saved["filters"]]
    model = ModelAverage([each.model for each in filters], saved["weights"])
    average = AveragedFilter(model, filters[0].settings)
    average.filters, average.log_prob = filters, _array(saved, "log_prob", (len(filters),))
    _check_probabilities("the models' probabilities", average.log_prob)
    return average


def _describe_bank(bank: Bank) -> Json:
    members = [member._asdict() for member in bank.members]
    saved: Json = {"kinds": bank.kinds, "members": members, "columns": bank.columns.tolist()}
    if not len(bank.columns):
        return saved
    return saved | {
        "centre": bank.centre,
        "change_shares": bank.change_shares.tolist(),
        "log_bayes_factor": bank.now.evidence[0].tolist(),
        "trust_sums": bank.trust_sums.tolist(),
        "certain": bank.now.certain[0].tolist(),
        "opening": bank.opening.tolist(),
        "scaling": {name: bank.now.scales[0, row].tolist() for name, row in _SCALING.items()},
        "beliefs": [_describe_belief(each) for each in bank.filters()],
    }


def _restore_bank(saved: Json) -> Bank:
    members = [Member(**member) for member in saved["members"]]
    if not all(min(member) >= 0 and member.scale and member.prior > 0 for member in members):
        raise ValueError("a member of its bank has an impossible weight or variance")
    finite_array("members", members, ndim=2)
    bank = Bank(check_kinds(saved["kinds"]), members)
    if saved["columns"] == [] and "beliefs" not in saved:
        return bank
    bank.centre = number_within("centre", saved["centre"], -100, 100)
    bank.change_shares = _array(saved, "change_shares", (bank.d,))
    if bank.change_shares.min() < 0:
        raise ValueError("change_shares must not be below 0")
    # The kernels trust these positions.
    columns = np.array([range(bank.d).index(j) for j in saved["columns"]], np.int64)
    filters = bank.filters(columns)
    for each, belief in zip(filters, saved["beliefs"], strict=True):
        _restore_belief(each, belief)
    scale = np.empty((scaling.PARTS, len(columns)))
    scale[scaling.IS_NUMBER] = np.array(bank.kinds)[columns] == "number"
    for name, row in _SCALING.items():
        scale[row] = _array(saved["scaling"], name, (len(columns),))
    bank.adopt(columns, filters, scale)
    bank.now.evidence[0] = _array(saved, "log_bayes_factor", (len(members),))
    bank.now.certain[0] = _array(saved, "certain", (2, 2))
    bank.trust_sums = _array(saved, "trust_sums", (2,))
    bank.opening = finite_array("opening", np.reshape(saved["opening"], (-1, 1 + bank.d)), ndim=2)
    amounts = np.delete(scale, scaling.MEAN, axis=0), bank.now.certain[..., 1], bank.opening[:, 0]
    if bank.trust_sums[1] <= 0 or any((each < 0).any() for each in amounts):
        raise ValueError("its bank has a negative count or sum of squares")
    return bank


def _check_probabilities(name: str, logs: Floats) -> None:
    if abs(np.logaddexp.reduce(logs)) > 1e-6:
        raise ValueError(f"{name} do not add up to 1")


def _array(saved: Json, name: str, shape: tuple[int, ...]) -> Floats:
    array = finite_array(name, saved[name], len(shape))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has {array.shape}")
    return array
