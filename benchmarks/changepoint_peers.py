"""Other packages' changepoint detectors, with usual settings. Each maps a series to its changes.

They are given rates where there are trials, and no times.
"""

from importlib.util import find_spec

import numpy as np
import pandas as pd


def _as_columns(series):
    if isinstance(series, pd.DataFrame):
        series = series["events"] / series["trials"]
    values = np.asarray(series, float).reshape(len(series), -1)
    rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    return values[rows], rows


def pelt(series):
    """Changes of mean, at BIC's penalty, with the noise taken from successive differences."""
    import ruptures

    values, rows = _as_columns(series)
    noise = np.diff(values, axis=0).std(axis=0) / np.sqrt(2)
    # Its kernel search is the same PELT, in C.
    search = ruptures.KernelCPD("linear", min_size=2).fit(values / np.where(noise, noise, 1))
    return rows[search.predict(pen=(1 + values.shape[1]) * np.log(len(values)))[:-1]]


def beast(series):
    """The first column's changes of trend that are likelier than not, with no season."""
    import Rbeast

    values, rows = _as_columns(series)
    quiet = dict.fromkeys(["print_param", "print_progress", "print_warning"], False)
    trend = Rbeast.beast(
        values[:, 0].copy(), start=0, season="none", mcmc_seed=1, quiet=True, **quiet
    ).trend
    likely = np.nan_to_num(np.ravel(trend.cpPr)) > 0.5
    return rows[np.sort(np.ravel(trend.cp)[likely]).astype(int)]


PEERS = {"PELT": pelt} | ({"Rbeast": beast} if find_spec("Rbeast") else {})
