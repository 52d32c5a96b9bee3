"""CPU seconds for one replicate, what LightGBM changes, and the runner's overhead.

python benchmarks/experiments.py            # the timings, in about a minute
python benchmarks/experiments.py --trees    # also LightGBM against scikit-learn, two minutes more
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from marblr.validation.experiments.feng2022.replicate import run_replicate
from marblr.validation.experiments.feng2022.scenarios import SCENARIOS
from marblr.validation.runner.runner import Runner

published_methods = partial(run_replicate, published_only=True)

# Scenario, setting, replicates to time, and the target in CPU seconds.
TIMED = [
    ("scenario-2", "initial-shift", 5, 0.5),
    ("scenario-2", "decay", 5, 0.5),
    ("scenario-1", "decay", 3, None),
    ("scenario-3", "decay-subset-refit", 1, None),
    ("scenario-3", "decay-all-refit", 2, 15),
]


def cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def time_replicates():
    """The methods that the authors ran, with training, test sets and metrics included."""
    for name in ("scenario-1", "scenario-2"):  # imports and compilation
        published_methods(SCENARIOS[name]["decay"], np.random.SeedSequence(0))
    for name, setting, count, target in TIMED:
        seeds = np.random.SeedSequence(1).spawn(count)
        seconds = np.median(
            [cpu_seconds(published_methods, SCENARIOS[name][setting], s) for s in seeds]
        )
        print(f"{name} {setting}: {seconds:.2f} s" + (f" (target {target})" if target else ""))


def tiny_task(setting, seed):
    return pd.DataFrame({"value": np.random.default_rng(seed).normal(size=3)})


def time_runner(count=10_000):
    seeds = np.random.SeedSequence(0).spawn(count)
    bare = cpu_seconds(lambda: [tiny_task("only", seed) for seed in seeds])
    with tempfile.TemporaryDirectory() as store:
        runner = Runner(workers=1, store=store, progress=False)
        run = partial(runner.run, tiny_task, ["only"], replicates=count)
        fresh, resumed = cpu_seconds(run), cpu_seconds(run)
    print(f"runner, with a store: {1e6 * (fresh - bare) / count:.0f} µs a replicate over a loop")
    print(f"resuming {count:,} replicates: {resumed:.2f} s")


def compare_libraries(name, setting, count):
    """Both libraries on the same rows, so that the differences are paired."""
    scores = {}
    for library in ("lightgbm", "scikit-learn"):
        scenario = {setting: replace(SCENARIOS[name][setting], library=library)}
        start = time.process_time()
        study = Runner(1, progress=False).run(published_methods, scenario, replicates=count)
        print(f"{name} {setting}, {library}: {(time.process_time() - start) / count:.2f} s each")
        rows = study.results.query("group == 'all' and method in ['locked', 'blr', 'marblr']")
        scores[library] = rows.groupby(["method", "replicate"])[["eci", "auc", "nll"]].mean()
    difference = (scores["lightgbm"] - scores["scikit-learn"]).groupby("method")
    print("LightGBM minus scikit-learn:", difference.agg(["mean", "sem"]).round(4), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--trees", action="store_true")
    trees = parser.parse_args().trees
    with threadpool_limits(1):
        time_replicates()
        time_runner()
        if trees:
            compare_libraries("scenario-2", "initial-shift", 30)
            compare_libraries("scenario-1", "decay", 15)
