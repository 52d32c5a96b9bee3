"""Figures and labels as a person would write them."""

import numpy as np
import pandas as pd


def with_error(value: float, se: float, digits: int = 2) -> str:
    """A figure to a few significant digits, with its Monte Carlo error if it has one."""
    if np.isnan(value):
        return "-"
    if value == se == 0:
        return "0"
    places = max(digits - 1 - _magnitude(value), 0)
    if se == 0:
        return f"{value:.{places}f}"
    places = max(places, -_magnitude(se))
    return f"{value:.{places}f} ± {se:.{places}f}"


def label_text(label: object) -> str:
    """A date without a time of midnight, and a whole number without a point."""
    if isinstance(label, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def _magnitude(value: float) -> int:
    return int(np.floor(np.log10(max(abs(value), 1e-6))))
