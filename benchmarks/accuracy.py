"""The filters' error on fresh streams of several kinds, and the map of regimes in the docs.

python benchmarks/accuracy.py streams
python benchmarks/accuracy.py general
python benchmarks/accuracy.py hard
python benchmarks/accuracy.py map --out docs/figures/sweep.png
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import marblr as mb
from marblr.plots.checks import plot_sweep
from marblr.plots.style import new_figure

# Prior variances, α, δ², batches, rows a batch, median score.
KINDS = {
    "abrupt shifts": ([0.25, 0.1], 0.03, 1.0, 80, 50, 0.27),
    "gradual drift": ([0.25, 0.1], 0.1, 0.1, 80, 50, 0.27),
    "rare events": ([1, 0.1], 0.03, 0.5, 80, 50, 0.018),
    "single rows": ([0.5, 0.25], 0.01, 1.0, 600, 1, 0.27),
    "wide prior, BLR": ([4, 1], 0, 0, 40, 25, 0.018),
    "wide prior, BLR, single rows": ([4, 1], 0, 0, 400, 1, 0.12),
}
# Prior variances, shifts, passing effects, β, batches, rows a batch, median score.
USUAL, WIDE, SHIFTS = [0.25, 0.1], [4, 1], [(0.03, 1)]
GENERAL = {
    "two sizes of shift": (USUAL, [(0.3, 0.05), (0.02, 4)], [], 0, 40, 50, 0.27),
    "a rare bad batch": (USUAL, SHIFTS, [(0.05, 9)], 0, 40, 50, 0.27),
    "noise in every batch": (USUAL, SHIFTS, [(1, 0.3)], 0, 40, 50, 0.27),
    "passing effects, rare events": (USUAL, SHIFTS, [(0.5, 1)], 0, 40, 100, 0.02),
    "passing effects, single rows": (USUAL, [(0.01, 1)], [(0.05, 4)], 0, 300, 1, 0.27),
    "noise in every batch, wide prior": (WIDE, [], [(1, 0.05)], 0, 40, 20, 0.1),
    "junk scores": (USUAL, SHIFTS, [], 0.5, 40, 50, 0.27),
    "junk scores, single rows": (USUAL, [(0.01, 1)], [], 0.5, 300, 1, 0.27),
    "junk scores, wide prior": (WIDE, [], [], 0.5, 40, 20, 0.27),
    "junk scores, rare events": (USUAL, SHIFTS, [], 0.5, 40, 50, 0.05),
}
# d, prior variance, α, rows a batch.
HARD = [
    *((2, variance, 0, rows) for variance in (1, 100) for rows in (1, 20)),
    *((2, 1, 0.03, rows) for rows in (1, 20)),
    (2, 100, 0.03, 20),
    *((d, 100, 0, 10) for d in (5, 20, 50)),
    *((d, 100, 0.03, 10) for d in (5, 20)),
]


def errors_on_one_stream(kind, seed):
    variances, alpha, delta2, n_batches, batch_size, event_rate = kind
    rng = np.random.default_rng(seed)
    model = mb.MarBLR([0, 1], np.diag(variances), alpha, delta2)
    design = mb.simulate_scores(n_batches, batch_size, event_rate=event_rate, seed=rng)
    check = mb.compare(model, model.simulate(design, seed=rng).stream, progress=False)
    return pd.DataFrame([{k: e["mean_error_overall"].item() for k, e in check.errors.items()}])


def fresh_streams(arguments):
    study = mb.Runner().run(errors_on_one_stream, KINDS, replicates=30, seed=arguments.seed)
    by_kind = study.results.groupby("setting", sort=False)[["mixture", "paper"]]
    print(by_kind.agg(["median", "mean", "max"]).round(3))
    print(f"{len(study.failures)} replicates failed")


def errors_under_a_general_model(kind, seed):
    """Under β, 2% of the scores are then replaced by 0 or 1."""
    variances, *changes, n_batches, batch_size, event_rate = kind
    rng, model = (
        np.random.default_rng(seed),
        mb.DynamicLogistic([0, 1], np.diag(variances), *changes),
    )
    design = mb.simulate_scores(n_batches, batch_size, event_rate=event_rate, seed=rng)
    outcomes, features = model.simulate(design, seed=rng).stream.outcomes, design.features.copy()
    junk = rng.random(design.n_rows) < (0.02 if model.beta else 0)
    features[junk, 1] = rng.choice([-11.5, 11.5], junk.sum())
    stream = mb.Stream(features, outcomes, design.batch_index)
    check = mb.compare(model, stream, reference="grid", progress=False)
    agrees = check.verdicts["mixture"].status == "agrees"
    return pd.DataFrame([{"error": check.figures["mean_error"].item(), "agrees": agrees}])


def general_streams(arguments):
    study = mb.Runner().run(
        errors_under_a_general_model, GENERAL, replicates=12, seed=arguments.seed
    )
    summary = {"error": ["median", "mean", "max"], "agrees": "sum"}
    print(study.results.groupby("setting", sort=False).agg(summary).round(3))
    print(f"{len(study.failures)} replicates failed")


def errors_on_a_hard_stream(kind, seed):
    """600 rows of which the first 200 are alike or separated, or 400 ordinary ones if d > 2."""
    d, variance, alpha, batch_size = kind
    rng, rows = np.random.default_rng(seed), 600 if d == 2 else 400
    features = np.c_[np.ones(rows), rng.normal(-1.0 * (d == 2), 1, (rows, d - 1))]
    theta = [0, 1] if d == 2 else rng.normal(0, 1.5 / np.sqrt(d), d)
    outcomes, found = rng.random(rows) < expit(features @ theta), []
    model = mb.MarBLR(np.eye(d)[1] * (d == 2), variance * np.eye(d), alpha, 1)
    for start in (False, True, features[:200, 1] > -1) if d == 2 else (outcomes[:200],):
        stream = mb.Stream(
            features,
            np.r_[start | np.zeros(200, bool), outcomes[200:]],
            np.arange(rows) // batch_size,
        )
        options = {"effort": 1 if d < 50 else 5, "seed": rng, "progress": False}
        check = mb.compare(model, stream, filters="mixture", **options)
        error = abs(check.errors["mixture"]["mean_error"].values)
        found.append((error.mean(), error.max(), check.reference.method, check.reference.converged))
    return pd.DataFrame(found, columns=["mean", "worst", "reference", "converged"])


def hard_streams(arguments):
    kinds = {"d {}, variance {}, α {}, rows {}".format(*kind): kind for kind in HARD}
    study = mb.Runner().run(errors_on_a_hard_stream, kinds, replicates=2, seed=arguments.seed)
    summary = {"mean": "mean", "worst": "max", "reference": set, "converged": "mean"}
    print(study.results.groupby("setting", sort=False).agg(summary).round(3).to_string())
    print(f"{len(study.failures)} replicates failed")


def map_of_regimes(arguments):
    result = mb.sweep(replicates=3, seed=arguments.seed)
    figure, axes = new_figure(2, height=4.2)
    for name, ax in zip(result["filter"].values, axes, strict=True):
        plot_sweep(result, name, ax)
    figure.savefig(arguments.out, dpi=100)
    errors = result[["mean_error", "noise"]].mean("replicate").to_dataframe()
    print(errors.groupby("filter").describe().round(3).T)
    print(errors.loc["mixture"].nlargest(10, "mean_error").round(3))
    print(f"{int((result['failure'] != '').sum())} runs failed")


if __name__ == "__main__":
    studies = {
        "streams": fresh_streams,
        "general": general_streams,
        "hard": hard_streams,
        "map": map_of_regimes,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--out", default="sweep.png")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    studies[arguments.study](arguments)
