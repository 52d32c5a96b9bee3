"""The filters' error on fresh streams of several kinds, and the map of regimes in the docs.

python benchmarks/accuracy.py streams
python benchmarks/accuracy.py map --out docs/figures/sweep.png
"""

import argparse

import numpy as np
import pandas as pd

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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("streams", "map"))
    parser.add_argument("--out", default="sweep.png")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    {"streams": fresh_streams, "map": map_of_regimes}[arguments.study](arguments)
