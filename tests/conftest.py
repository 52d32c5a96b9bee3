from functools import partial
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("agg")


def pytest_collection_modifyitems(items):
    """One worker compiles the logistic engine while the other has changepoints to test."""
    items.sort(key=lambda item: item.path.name != "test_filters.py")


@pytest.fixture
def unpenalised():
    """scikit-learn's logistic regression with no penalty, whose spelling changed in 1.10."""
    from sklearn.linear_model import LogisticRegression

    is_new = hasattr(LogisticRegression(), "alpha")
    return partial(LogisticRegression, **({"alpha": 0} if is_new else {"C": float("inf")}))


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and independent answers that may lie beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the data folder ../shared is absent")
    return folder
