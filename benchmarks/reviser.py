"""The reviser's speed, memory and safety.

python benchmarks/reviser.py rows            single rows from Python, against river
python benchmarks/reviser.py file            `marblr revise` on a million rows
python benchmarks/reviser.py safety          revised against locked on simulated streams
python benchmarks/reviser.py streams FOLDER  revised against seven rivals, on each CSV file there
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from rivals import rival_risks
from scipy.special import expit

import marblr as mb
from marblr.tools.revise import revise
from marblr.validation.metrics import row_losses

KINDS = ("calibrated", "mild", "miscalibrated", "abrupt", "trend", "noisy", "seasonal", "blip")
SHAPES = ((3000, 1), (300, 10), (8, 80), (40, 100), (40, 500), (12, 1000))
MARGIN = 0.0005


def simulate(kind, n_batches, size, rng):
    """Scores that are right but for a change in intercept and slope of this kind."""
    batch = np.repeat(np.arange(n_batches), size)
    centre, elapsed = rng.uniform(-3, 0), batch / n_batches
    logit = rng.normal(centre, rng.uniform(0.6, 1.5), len(batch))
    sign = rng.choice([-1, 1])
    intercept, slope = {
        "calibrated": (0, 1),
        "mild": (rng.normal(0, 0.1), rng.normal(1, 0.07)),
        "miscalibrated": (rng.normal(0, 0.6), 0.7),
        "abrupt": (sign * (elapsed > rng.uniform(0.3, 0.8)), 1),
        "trend": (sign * elapsed, 1 - 0.4 * elapsed),
        "noisy": (rng.normal(0, 0.25, n_batches)[batch], 1),
        "seasonal": (0.4 * np.sin(2 * np.pi * (batch / rng.choice([4, 7, 12]) + rng.random())), 1),
        "blip": (batch == rng.integers(n_batches), 1),
    }[kind]
    outcome = rng.random(len(batch)) < expit(centre + intercept + slope * (logit - centre))
    return pd.DataFrame({"time": batch, "score": expit(logit), "outcome": outcome.astype(int)})


def step_reviser(model, rows):
    reviser = mb.Reviser(model)
    for features, outcome in rows:
        reviser.predict(features)
        reviser.update(features, outcome)


def step_river(rows):
    from river.linear_model import LogisticRegression

    model = LogisticRegression()
    for features, outcome in rows:
        model.predict_proba_one(features)
        model.learn_one(features, outcome)


def time_rows(_):
    rng, n = np.random.default_rng(0), 20_000
    print("microseconds to predict and update one row: the best of 7 turns")
    for d in (2, 5, 12):
        features = np.column_stack([np.ones(n), rng.normal(size=(n, d - 1))])
        outcomes = (rng.random(n) < expit(features[:, 1] - 0.5)).astype(float)
        # Each library gets its rows ready-made, and river adds its own intercept.
        arrays = [(features[i : i + 1], outcomes[i : i + 1]) for i in range(n)]
        dicts = [(dict(enumerate(x[0, 1:].tolist())), bool(y[0])) for x, y in arrays]
        prior = np.eye(d)[1], np.eye(d)
        runs = {
            "river": (partial(step_river, dicts), n),
            "BLR": (partial(step_reviser, mb.BLR(*prior), arrays), n),
            "MarBLR": (partial(step_reviser, mb.MarBLR(*prior), arrays[:1000]), 1000),
            "bank": (partial(step_reviser, None, arrays[:1000]), 1000),
        }
        best = dict.fromkeys(runs, np.inf)
        for _, (name, (run, rows)) in product(range(7), runs.items()):
            start = time.process_time()
            run()
            best[name] = min(best[name], 1e6 * (time.process_time() - start) / rows)
        times = ", ".join(f"{name} {value:.2f}" for name, value in best.items())
        print(f"d = {d}: {times}; river / BLR = {best['river'] / best['BLR']:.2f}")


def time_file(arguments):
    rng, n = np.random.default_rng(0), arguments.rows
    table = simulate("abrupt", n, 1, rng).round(6)
    table["date"] = pd.Timestamp("2015-01-01") + pd.to_timedelta(table["time"] * 3650 // n, "D")
    table["age"], table["site"] = rng.integers(20, 90, n), rng.choice(list("ABCDE"), n)
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(f"{folder}/large.csv", index=False)
        table.iloc[:: n // 1000].to_csv(f"{folder}/small.csv", index=False)
        full = "--time date --covariate age --subgroup site --delay 30d"
        # The first run compiles whatever is not yet in the cache.
        for options in (
            f"small.csv {full}",
            "small.csv --time date",
            "large.csv --time date",
            f"large.csv {full}",
            "large.csv",
        ):
            command = [sys.executable, "-m", "marblr", "revise", *options.split()]
            quiet, start = subprocess.DEVNULL, time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit(f"marblr revise {options} failed")
            seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            print(f"{seconds:5.1f} s {cpu:5.1f} CPU s {usage.ru_maxrss / 1024:5.0f} MB  {options}")


def measure_safety(arguments):
    results = []
    for kind, shape, replicate in product(KINDS, SHAPES, range(arguments.replicates)):
        rng = np.random.default_rng([arguments.seed, KINDS.index(kind), *shape, replicate])
        saving = revise(simulate(kind, *shape, rng), progress=False).saving.value
        results.append((kind, "{} x {}".format(*shape), saving, saving < -MARGIN))
    table = pd.DataFrame(results, columns=["kind", "shape", "saving", "lost"])
    columns = {"streams": ("lost", "size"), "lost": ("lost", "sum")}
    columns |= {"mean saving": ("saving", "mean"), "worst": ("saving", "min")}
    print(f"saving in mean log loss; lost counts those below -{MARGIN}")
    print(table.groupby("kind", sort=False).agg(**columns).round(4))
    print(table.pivot_table("lost", "kind", "shape", "sum", sort=False))


def measure_streams(arguments):
    losses = {}
    for path in sorted(arguments.folder.glob("*.csv")):
        table, revision = pd.read_csv(path), revise(path, progress=False)
        risks = {"locked": revision.rows.locked(revision.records), "revised": revision.risk}
        outcomes = table["outcome"].to_numpy(float)
        losses[path.stem] = {
            name: row_losses(outcomes, risk).mean()
            for name, risk in (risks | rival_risks(table)).items()
        }
    table = pd.DataFrame(losses).T
    table["behind the best"] = table["revised"] - table.iloc[:, 2:].min(axis=1)
    table.loc["mean"] = table.mean()
    print("mean log loss", table.round(4).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    jobs = {"rows": time_rows, "file": time_file, "safety": measure_safety}
    jobs["streams"] = measure_streams
    parser.add_argument("job", choices=jobs)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--seed", type=int, default=2022)
    parsed = parser.parse_args()
    jobs[parsed.job](parsed)
