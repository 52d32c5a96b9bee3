"""The exact samplers beside their peers, as the smallest bulk ESS per CPU second.

./run --group benchmarks python benchmarks/samplers.py peers
./run python benchmarks/samplers.py scale
"""

import argparse
import resource
import time
from functools import partial

import arviz as az
import numpy as np
import pandas as pd

import marblr as mb

# Rows, d and the intercept, which gives about 50%, 2.5%, 31% and 2.4% events. The features are
# centred, which favours nutpie's diagonal mass matrix.
BLR_PROBLEMS = [(5000, 2, 0), (5000, 2, -4.1), (5000, 12, -0.97), (20000, 12, -4.2)]


def smallest_ess(draws):
    return float(az.ess(draws, var_names="theta")["theta"].min())


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


def own_rate(model, stream, method):
    mb.sample(model, stream, 5, 1, method=method, warmup=5)
    draws, seconds = timed(partial(mb.sample, model, stream, seed=0, method=method, progress=False))
    return smallest_ess(draws) / seconds


def nutpie_rate(model, stream):
    import nutpie

    compiled = nutpie.compile_pymc_model(model.to_pymc(stream))
    options = {"draws": 1000, "tune": 400, "chains": 4, "seed": 0, "progress_bar": False}
    draws, seconds = timed(partial(nutpie.sample, compiled, **options))
    return smallest_ess(draws) / seconds


def compound_step_rate(model, stream):
    """PyMC's NUTS and binary Gibbs. Its compilation is timed alone and taken off."""
    run = partial(
        mb.sample, model, stream, chains=2, seed=0, method="pymc", cores=1, progress=False
    )
    run(draws=1, warmup=0)
    _, overhead = timed(partial(run, draws=1, warmup=0))
    draws, seconds = timed(partial(run, draws=200, warmup=200))
    return smallest_ess(draws) / (seconds - overhead)


def peers():
    rates = {}
    for rows, d, intercept in BLR_PROBLEMS:
        model = mb.BLR(np.eye(d)[1], np.eye(d))
        theta = [intercept, 1, *[0] * (d - 2)]
        stream = mb.simulate_scores(1, rows, event_rate=0.5, d=d, theta=theta, seed=0)
        name = f"BLR, {rows:,} × {d}, {stream.outcomes.mean():.1%} events"
        rates[name] = model, stream, nutpie_rate
    abrupt = np.repeat([[0, 1], [-0.8, 0.6]], 40, axis=0)
    model = mb.MarBLR([0, 1], np.diag([0.25, 0.1]), 0.03, 1.0)
    stream = mb.simulate_scores(80, 50, theta=abrupt, seed=0)
    rates["MarBLR, 80 batches of 50"] = model, stream, compound_step_rate
    table = pd.DataFrame(
        {
            "default": own_rate(model, stream, "default"),
            "gibbs": own_rate(model, stream, "gibbs"),
            "peer": peer(model, stream),
        }
        for model, stream, peer in rates.values()
    ).set_axis(list(rates))
    print(table.assign(ratio=table["default"] / table["peer"]).round(1))


def scale():
    """A tenth of the size of the paper's clinical study, and then all of it."""
    model = mb.MarBLR(np.eye(5)[1], 0.1 * np.eye(5), alpha=0.005, delta2=0.005)
    for n_batches in (1000, 10_000):
        theta = np.repeat([[0, 1, 0, 0, 0], [0.3, 1, 0.1, 0, 0]], n_batches // 2, axis=0)
        stream = mb.simulate_scores(n_batches, 10, event_rate=0.0137, d=5, theta=theta, seed=0)
        start = time.perf_counter()
        draws, seconds = timed(partial(mb.sample, model, stream, seed=0, progress=False))
        wall = time.perf_counter() - start
        print(f"{stream}\n  {wall:.0f} s, {seconds:.0f} CPU s. {mb.diagnose(draws)}")
        print(f"  Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("peers", "scale"))
    {"peers": peers, "scale": scale}[parser.parse_args().study]()
