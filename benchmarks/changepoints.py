"""Speed and accuracy of the changepoint filters. Times are CPU seconds, the best of several runs.

python benchmarks/changepoints.py speed [--well-log FILE]
python benchmarks/changepoints.py scaling
python benchmarks/changepoints.py simulated
python benchmarks/changepoints.py kinds [--series N]
python benchmarks/changepoints.py confidence
python benchmarks/changepoints.py tcpd FILE

`kinds` and `tcpd` also run ruptures' PELT and, if it is installed, Rbeast.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from changepoint_cases import CHANGING, STEADY, cases
from changepoint_peers import PEERS

from marblr.inference.changepoint.defaults.priors import default_model
from marblr.inference.changepoint.filtering import filter_changepoints
from marblr.inference.changepoint.online import ChangepointFilter
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Constant
from marblr.tools.detect import detect_changes
from marblr.validation.experiments.knoblauch2018.scoring import f1_score, far_from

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
        ChangepointFilter(model).extend([0.0])
        for length in (longest // 100, longest // 10, longest):
            online = ChangepointFilter(model, keep=keep)
            seconds = cpu_seconds({name: partial(online.extend, stepped_series(length))}, 1)[name]
            print(
                f"{name:16}{length:10,} points {seconds:7.2f} s "
                f"{seconds / length * 1e6:6.1f} µs a point   state {online.nbytes:,} bytes"
            )


def _scores(series, annotations, peers=()):
    robust, standard = (detect_changes(series, robust=r).changepoints for r in (True, False))
    return {
        "robust": f1_score(robust, annotations),
        "standard": f1_score(standard, annotations),
        **{name: f1_score(PEERS[name](series), annotations) for name in peers},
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


def kinds(arguments):
    """A change is found, and a finding is true, if they are within a tenth of a segment, or 5."""
    methods = {"marblr": lambda y: detect_changes(y).changepoints, **PEERS}
    steady = {name: lambda rng, draw=draw: (draw(rng), []) for name, draw in STEADY.items()}
    print("changes found, findings that are false, and series with a false finding")
    for seed, (name, draw) in enumerate((CHANGING | steady).items()):
        rng = np.random.default_rng([2027, seed])
        drawn = [draw(rng)]
        # Fewer of those that have many changes each.
        drawn += [draw(rng) for _ in range(arguments.series // (1 + len(drawn[0][1]) // 3) - 1)]
        cells = [f"{method} {_tally(detect, drawn)}" for method, detect in methods.items()]
        print(f"{name:32}{len(drawn):4}  ", "   ".join(cells), flush=True)


def _tally(detect, drawn):
    counts, start = np.zeros(5), time.process_time()
    for series, changes in drawn:
        found, margin = detect(series), max(5, len(series) // (len(changes) + 1) // 10)
        missed, false = far_from(changes, found, margin), far_from(found, changes, margin)
        counts += len(changes) - len(missed), len(changes), len(false), len(found), bool(false)
    hits, true, false, findings, wrong = counts
    shares = f"{hits / true:4.0%} {false / max(findings, 1):4.0%}" if true else " " * 9
    return f"{shares} {wrong / len(drawn):4.0%} {(time.process_time() - start) / len(drawn):5.2f} s"


def confidence(_):
    """How often a change lies within five rows of a finding, by the finding's confidence."""
    drawn = [case[1:] for case in cases([30, 60, 100, 200, 400, 800] * 5, seed=2028)]
    rng = np.random.default_rng(2028)
    drawn += [draw(rng) for draw in list(CHANGING.values())[6:] * 40]
    drawn += [(draw(rng), []) for draw in list(STEADY.values()) * 10]
    rows = []
    for series, changes in drawn:
        found = detect_changes(series)
        for point, sure in zip(found.changepoints, found.confidence, strict=True):
            rows.append((found.kind, sure, not far_from([point], changes, 5)))
    table = pd.DataFrame(rows, columns=["kind", "confidence", "real"])
    bands = pd.cut(table["confidence"], [0, 0.5, 0.7, 0.85, 0.95, 1])
    columns = {
        "findings": ("real", "size"),
        "confidence": ("confidence", "mean"),
        "real": ("real", "mean"),
    }
    for groups in (bands, ["kind", bands]):
        print(table.groupby(groups).agg(**columns).round(2), end="\n\n")


def tcpd(arguments):
    """FILE maps each name to its `series`, one list for each column, and its `annotations`."""
    table = pd.DataFrame(
        {
            name: _scores(
                np.array(case["series"], float).T, list(case["annotations"].values()), PEERS
            )
            for name, case in json.loads(arguments.file.read_text()).items()
        }
    ).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.set_defaults(job=speed, well_log=None)
    commands = parser.add_subparsers()
    jobs = {
        job: commands.add_parser(job.__name__)
        for job in (speed, scaling, simulated, kinds, confidence, tcpd)
    }
    for job, command in jobs.items():
        command.set_defaults(job=job)
    jobs[speed].add_argument("--well-log", type=Path, help="without it, a simulated series")
    jobs[kinds].add_argument("--series", type=int, default=100, help="of each kind")
    jobs[tcpd].add_argument("file", type=Path)
    chosen = parser.parse_args()
    chosen.job(chosen)
