import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@pytest.fixture
def clinic():
    """Makes a table of daily rows whose logits rise by `shift` halfway, and differ at site B."""

    def make(days=30, size=40, shift=1.0, site_effect=0.0, seed=0):
        rng, day = np.random.default_rng(seed), np.repeat(np.arange(days), size)
        logit, site = rng.normal(-1, 1, len(day)), rng.choice(list("AABC"), len(day))
        truth = logit + shift * (day >= days // 2) + site_effect * (site == "B")
        return pd.DataFrame(
            {
                "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
                "score": expit(logit),
                "outcome": (rng.random(len(day)) < expit(truth)).astype(float),
                "age": rng.normal(60, 10, len(day)),
                "weight": rng.normal(80, 15, len(day)),
                "site": site,
                "truth": expit(truth),
            }
        )

    return make
