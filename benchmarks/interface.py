"""Seconds for each public function, at a usual size and at ten times it, and for each command.

./run python benchmarks/interface.py
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import marblr as mb


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def step_through(online, stream):
    bounds = stream.batches.bounds
    for rows in map(slice, bounds, bounds[1:]):
        online.predict(stream.features[rows])
        online.update(stream.features[rows], stream.outcomes[rows])


def time_functions(n_batches, folder):
    model = mb.MarBLR([0, 1], np.diag([0.25, 0.1]), 0.03, 1.0)
    theta = np.repeat([[0, 1], [0.5, 0.8]], n_batches // 2, axis=0)
    stream = mb.simulate_scores(n_batches, 50, theta=theta, seed=1)
    scores, path = expit(stream.features[:, 1]), folder / f"{n_batches}.csv"
    table = {"time": stream.batch_index, "score": scores, "outcome": stream.outcomes}
    pd.DataFrame(table).to_csv(path, index=False)
    noisy = mb.DynamicLogistic(model.theta_init, model.sigma_init, model.shifts, [(1, 0.3)])
    average = mb.ModelAverage([mb.BLR(model.theta_init, model.sigma_init), model, noisy])
    quiet, made = {"progress": False}, {}
    jobs = {
        "read_stream": lambda: mb.read_stream(path),
        "run_filter": lambda: made.update(fast=mb.run_filter(model, stream)),
        "OnlineFilter": lambda: step_through(mb.OnlineFilter(model), stream),
        **{
            name: partial(mb.run_filter, model, stream, getattr(mb.filters, name))
            for name in mb.filters.__all__
        },
        "run_filter, grid": lambda: mb.run_filter(model, stream, "grid", **quiet),
        "run_filter, smc": lambda: mb.run_filter(model, stream, "smc", **quiet),
        "smooth": lambda: mb.smooth(model, stream, **quiet),
        "sample": lambda: made.update(draws=mb.sample(model, stream, seed=0, **quiet)),
        "diagnose": lambda: mb.diagnose(made["draws"]),
        "add_predictive": lambda: mb.add_predictive(made["draws"].isel(chain=[0]), model, stream),
        "passing effects: run_filter": lambda: mb.run_filter(noisy, stream),
        "passing effects: smooth": lambda: mb.smooth(noisy, stream, **quiet),
        "passing effects: sample": lambda: mb.sample(noisy, stream, seed=0, **quiet),
        "passing effects: smc": lambda: mb.run_filter(noisy, stream, "smc", **quiet),
        "average of three: run_filter": lambda: mb.run_filter(average, stream),
        "AveragedFilter": lambda: step_through(mb.AveragedFilter(average), stream),
        "assess": lambda: mb.assess(model, stream, **quiet),
        "compare": lambda: made.update(check=mb.compare(model, stream, **quiet)),
        "its report and files": lambda: made["check"].save(folder),
        "benchmark, on this stream": lambda: mb.benchmark(
            problems={"own": (model, stream)}, only="own", runner=mb.Runner(progress=False)
        ),
        "type_i_regret": lambda: mb.type_i_regret(model, stream, made["fast"]["log_evidence"]),
        "prior_from_budget": lambda: mb.prior_from_budget(stream, 0.05),
        "revise": lambda: made.update(revision=mb.revise(path)),
        "its metrics and report": lambda: made["revision"].save_report(folder / "revised.html"),
        "its table": lambda: made["revision"].save(folder / "revised.csv"),
        "detect_changes": lambda: mb.detect_changes(stream.features[::5, 1]),
    }
    return {name: seconds(job) for name, job in jobs.items()}


def time_commands(folder):
    commands = [
        ["-c", "import marblr"],
        ["-m", "marblr", "--help"],
        ["-m", "marblr", "compare"],
        ["-m", "marblr", "compare", "50.csv"],
        ["-m", "marblr", "revise", "50.csv"],
    ]
    options = {"cwd": folder, "capture_output": True, "check": True}
    for words in commands:
        took = seconds(lambda words=words: subprocess.run([sys.executable, *words], **options))
        print(f"{took:6.2f}  python {' '.join(words)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        time_functions(4, Path(scratch))  # compiles and imports
        sizes = {f"{50 * n:,} rows": time_functions(n, Path(scratch)) for n in (50, 500)}
        print(pd.DataFrame(sizes).round(3))
        time_commands(Path(scratch))
