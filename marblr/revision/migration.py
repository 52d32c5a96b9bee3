"""Rewrites a saved reviser of an earlier version in the current one's form."""

from typing import Any

import numpy as np

from marblr.inference.logistic.mixture.online import Components
from marblr.revision.members import MEMBERS, Member
from marblr.revision.priors import prior_root
from marblr.support.arrays import Floats, finite_array, number_within
from marblr.support.saved import Json

# Today's members join with so little weight that they change no risk until they have earned it.
_NEWCOMERS_SHARE = 1e-6


def migrate(saved: Json) -> Json:
    if saved["version"] == 1 and "filter" in saved:
        belief = saved["filter"]["belief"]
        if np.size(belief["skew"]):  # these were third cumulants
            precisions = [np.linalg.inv(belief["cov"])] * 3
            third = np.einsum("kabc,kia,kjb,klc->kijl", belief["skew"], *precisions, optimize=True)
            belief["skew"] = third.tolist()
    if saved["version"] < 4 and "bank" in saved:
        saved["bank"] = _migrate_bank(saved["bank"])
    elif saved["version"] < 4 and saved.keys() == {"format", "version", "coef_names"}:
        # One that knew its features' names had a bank. One that had seen nothing had none.
        return saved | {"unused": saved["coef_names"] is None}
    return saved


def _migrate_bank(old: Json) -> Json:
    """The old members keep their weights and their beliefs' moments. The locked model's weight
    goes to the member that stands for it."""
    rows, trust = number_within("rows", old["rows"], 0), number_within("trust", old["trust"], 0, 1)
    if not rows:
        return {"kinds": old["kinds"], "members": [m._asdict() for m in MEMBERS], "columns": []}
    log_weight = finite_array("log_weight", old["log_weight"], ndim=1)
    if log_weight.max() > 0:
        raise ValueError("log_weight must not be above 0")
    shares = np.exp(log_weight - log_weight.max())
    weights = trust * shares / shares.sum() + 1e-300
    members = [
        Member(weight, each["scale"], each["alpha"], each["scale"] * each["delta2"])
        for weight, each in zip(weights.tolist(), old["members"], strict=True)
    ]
    beliefs = [
        belief
        | _collapsed(np.exp(belief["log_weight"]), belief["mean"], belief["cov"])
        | {"passing_prob": 0.0}
        for belief in old["beliefs"]
    ]
    start = {name: beliefs[0][name] for name in ("n_batches", "shift_prob", "passing_prob")}
    moments = ([belief[name][0] for belief in beliefs] for name in ("mean", "cov"))
    together = start | _collapsed(shares / shares.sum(), *moments)
    root = prior_root(old["kinds"], old["centre"])[old["columns"]]
    for member in MEMBERS:
        weight = _NEWCOMERS_SHARE * member.prior / sum(each.prior for each in MEMBERS)
        members.append(member._replace(prior=weight + (1 - trust) * (member is MEMBERS[0])))
        locked = [np.eye(len(root))[1]], [member.scale * root @ root.T]
        beliefs.append(start | _collapsed(np.ones(1), *locked) if member.is_locked else together)

    numbers = np.array(old["kinds"])[old["columns"]] == "number"
    return {
        **{name: old[name] for name in ("kinds", "centre", "columns")},
        "members": [member._asdict() for member in members],
        "change_shares": [1.0] * len(old["kinds"]),
        "log_bayes_factor": [0.0] * len(members),
        "trust_sums": [1.0, 1.0],
        "certain": np.zeros((2, 2)),
        "opening": [],
        "scaling": old["scaling"] | {"weight": rows * numbers, "stray_share": 0 * numbers},
        "beliefs": beliefs,
    }


def _collapsed(weights: Floats, means: Any, covs: Any) -> Json:
    if abs(weights.sum() - 1) > 1e-6:
        raise ValueError("a belief's weights do not add up to 1")
    mean = weights @ np.array(means)
    apart = np.array(means) - mean
    cov = np.tensordot(weights, covs, 1) + (apart.T * weights) @ apart
    return Components(np.zeros(1), mean[None], cov[None], np.empty(0))._asdict()
