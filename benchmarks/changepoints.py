"""Speed and accuracy of the changepoint filters. Times are CPU seconds, the best of several runs.

python benchmarks/changepoints.py speed [--well-log FILE]
python benchmarks/changepoints.py scaling
python benchmarks/changepoints.py simulated
python benchmarks/changepoints.py tcpd FILE
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from changepoint_cases import cases

from marblr.inference.changepoint.defaults import default_model
from marblr.inference.changepoint.filtering import filter_changepoints
from marblr.inference.changepoint.online import ChangepointFilter
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Constant
from marblr.tools.detect import detect_changes
from marblr.validation.experiments.knoblauch2018.scoring import f1_score

STANDARD = ChangepointModel(Constant(a0=1, b0=1, variance=1), hazard=0.01)


def cpu_seconds(jobs, repeats=7):
    """The jobs take turns, so that a busy machine slows them alike."""
    best = dict.fromkeys(jobs, np.inf)
    for _ in range(repeats):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            best[name] = min(best[name], time.process_time() - start)
    return best


def stepped_series(length):
    rng = np.random.default_rng(0)
    return np.repeat(rng.normal(size=length // 250 + 1), 250)[:length] + rng.normal(0, 0.3, length)


def speed(arguments):
    import fast_bocpd

    raw = np.loadtxt(arguments.well_log) if arguments.well_log else stepped_series(4050)
    y = (raw - raw.mean()) / raw.std()

    def peer(keep):
        prior, hazard = fast_bocpd.GaussianNIG(0, 1, 1, 1), fast_bocpd.ConstantHazard(100)
        return fast_bocpd.BOCPD(prior, hazard, keep)

    def one_by_one(online):
        for value in y:
            online.update(value)

    ours = partial(filter_changepoints, STANDARD, y, progress=False)
    seconds = cpu_seconds(
        {
            "peer 200": lambda: peer(200).batch_update(y),
            "peer unpruned": lambda: peer(len(y)).batch_update(y),
            "peer online": lambda: one_by_one(peer(200)),
            "standard, 200 run lengths": partial(ours, keep=200, history=False),
            "standard, 200, all runs recorded": partial(ours, keep=200),
            "standard, unpruned": partial(ours, keep=None, history=False),
            "standard, unpruned, all runs recorded": partial(ours, keep=None),
            "standard, 200, one point at a time": lambda: one_by_one(
                ChangepointFilter(STANDARD, keep=200)
            ),
            "robust default (detect_changes)": partial(detect_changes, raw),
        }
    )
    print(f"{len(y):,} points of {'the well-log' if arguments.well_log else 'a simulation'}")
    for name in list(seconds)[3:]:
        rival = "unpruned" if "unpruned" in name else "online" if "at a time" in name else "200"
        own, theirs = seconds[name], seconds[f"peer {rival}"]
        print(
            f"{name:40}{own * 1e3:8.1f} ms   fast-bocpd {theirs * 1e3:7.1f} ms   "
            f"{max(own, theirs) / min(own, theirs):5.1f}x {'faster' if own < theirs else 'slower'}"
        )


def scaling(_):
    for name, model, keep, longest in (
        ("standard", STANDARD, 200, 1_000_000),
        ("robust default", default_model(100_000), 64, 100_000),
    ):
        ChangepointFilter(model).update(0.0)
        for length in (longest // 100, longest // 10, longest):
            online = ChangepointFilter(model, keep=keep)
            seconds = cpu_seconds({name: partial(online.extend, stepped_series(length))}, 1)[name]
            print(
                f"{name:16}{length:10,} points {seconds:7.2f} s "
                f"{seconds / length * 1e6:6.1f} µs a point   state {online.nbytes:,} bytes"
            )


def _scores(series, annotations):
    robust, standard = (detect_changes(series, robust=r).changepoints for r in (True, False))
    return {
        "robust": f1_score(robust, annotations),
        "standard": f1_score(standard, annotations),
        "no changes": f1_score([], annotations),
        "found": len(robust),
        "marked": np.mean([len(marks) for marks in annotations]),
    }


def simulated(_):
    # This seed played no part in setting the defaults.
    drawn = cases([15, 30, 60, 100, 200, 400, 800] * 3 + [2000, 5000], seed=2027)
    table = pd.DataFrame([_scores(series, [changes]) for _, series, changes in drawn])
    for groups in ([family for family, _, _ in drawn], [len(series) for _, series, _ in drawn]):
        print(table.groupby(np.array(groups), sort=False).mean().round(2).to_string(), end="\n\n")
    print(f"mean over {len(table)} series\n{table.mean().round(3).to_string()}")


def tcpd(arguments):
    """FILE maps each name to its `series`, one list for each column, and its `annotations`."""
    table = pd.DataFrame(
        {
            name: _scores(np.array(case["series"], float).T, list(case["annotations"].values()))
            for name, case in json.loads(arguments.file.read_text()).items()
        }
    ).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.set_defaults(job=speed, well_log=None)
    commands = parser.add_subparsers()
    jobs = {job: commands.add_parser(job.__name__) for job in (speed, scaling, simulated, tcpd)}
    for job, command in jobs.items():
        command.set_defaults(job=job)
    jobs[speed].add_argument("--well-log", type=Path, help="without it, a simulated series")
    jobs[tcpd].add_argument("file", type=Path)
    chosen = parser.parse_args()
    chosen.job(chosen)
