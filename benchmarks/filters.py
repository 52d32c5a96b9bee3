"""The fast filters beside their peers: 100,000 rows, d = 2, with every row's risk predicted.

./run --group benchmarks python benchmarks/filters.py
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from dynamax.generalized_gaussian_ssm import (
    EKFIntegrals,
    ParamsGGSSM,
    conditional_moments_gaussian_filter,
)
from river.linear_model import LogisticRegression

import marblr as mb

ROWS = 100_000
START, COVARIANCE = np.array([0.0, 1.0]), np.diag([0.25, 0.1])


def dynamax_filter(stream):
    def risk(theta, row):
        return jnp.atleast_1d(jax.nn.sigmoid(theta @ row))

    def variance(theta, row):
        return jnp.atleast_2d(risk(theta, row) * (1 - risk(theta, row)))

    prior = jnp.array(START), jnp.array(COVARIANCE)
    params = ParamsGGSSM(*prior, lambda theta, row: theta, jnp.zeros((2, 2)), risk, variance)

    @jax.jit
    def run(features, outcomes):
        found = conditional_moments_gaussian_filter(params, EKFIntegrals(), outcomes, features)
        before = jnp.vstack([prior[0], found.filtered_means[:-1]])
        risks = jax.nn.sigmoid((before * features).sum(axis=1))
        return risks, found.filtered_means, found.filtered_covariances

    arrays = jnp.array(stream.features), jnp.array(stream.outcomes[:, None])
    return lambda: jax.block_until_ready(run(*arrays))


def river_filter(stream):
    rows = [
        ({"logit": z[1]}, bool(y))
        for z, y in zip(stream.features.tolist(), stream.outcomes, strict=True)
    ]

    def run():
        model = LogisticRegression()
        for row, outcome in rows:
            model.predict_proba_one(row)
            model.learn_one(row, outcome)

    return run


def main():
    # The truth shifts now and then, as MarBLR expects.
    blr, marblr = mb.BLR(START, COVARIANCE), mb.MarBLR(START, COVARIANCE, 0.03, 1.0)
    levels = np.random.default_rng(0).multivariate_normal(START, COVARIANCE, 50)
    batched = mb.simulate_scores(ROWS // 50, 50, theta=np.repeat(levels, 40, axis=0), seed=0)
    single = mb.Stream(batched.features, batched.outcomes)
    own = partial(partial, mb.run_filter, progress=False)
    contenders = {
        "dynamax EKF, single rows": dynamax_filter(single),
        "river, single rows": river_filter(single),
        "BLR mixture, single rows": own(blr, single),
        "BLR mixture, batches of 50": own(blr, batched),
        "MarBLR paper, single rows": own(marblr, single, "paper"),
        "MarBLR mixture, batches of 50": own(marblr, batched),
        "MarBLR mixture, single rows": own(marblr, single),
    }
    for name, passing in {
        "rare": [(0.02, 9)],
        "constant": [(1, 0.3)],
        "both": [(0.9, 0.1), (0.01, 9)],
    }.items():
        model = mb.DynamicLogistic(START, COVARIANCE, marblr.shifts, passing)
        contenders[f"Passing effects, {name}, batches of 50"] = own(model, batched)
        contenders[f"Passing effects, {name}, single rows"] = own(model, single)
    robust = mb.DynamicLogistic(START, COVARIANCE, marblr.shifts, beta=0.5)
    contenders["β = 0.5, batches of 50"] = own(robust, batched)
    # Taking turns spreads any noise evenly, and the best of each leaves compilation out.
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(7):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    table = pd.DataFrame({"microseconds a row": pd.Series(best) / ROWS * 1e6})
    table["speed over dynamax"] = table.iloc[0, 0] / table["microseconds a row"]
    print(table.round(3))


if __name__ == "__main__":
    main()
