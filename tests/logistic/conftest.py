import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import marblr as mb

CASES = ["abrupt", "decay", "rare", "single-rows", "wide-prior"]


@pytest.fixture(params=CASES)
def case(request):
    """A stream with answers that were computed independently."""
    stored = json.loads(
        (Path(__file__).parent / "exact-cases" / f"{request.param}.json").read_text()
    )
    logit = np.array(stored["score_logit"])
    prior = stored["theta_init"], stored["sigma_init"]
    shifts = stored["alpha"], stored["delta2"]
    return SimpleNamespace(
        name=request.param,
        model=mb.MarBLR(*prior, *shifts) if stored["alpha"] else mb.BLR(*prior),
        stream=mb.Stream(np.c_[np.ones_like(logit), logit], stored["outcome"], stored["batch"]),
        exact={name: np.array(values) for name, values in stored["exact"].items()},
        paper={name: np.array(values) for name, values in stored["paper"].items()},
    )


@pytest.fixture
def model():
    return mb.MarBLR([0, 1], [[0.6, 0.1], [0.1, 0.3]], alpha=0.2, delta2=1.2)


@pytest.fixture
def stream():
    """Uneven batches, some of one row, with a shift before the fifth."""
    theta = np.repeat([[0, 1], [1.2, 0.5]], 4, axis=0)
    return mb.simulate_scores(8, [12, 1, 30, 7, 40, 1, 2, 25], theta=theta, seed=1)
