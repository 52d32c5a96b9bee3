"""A saved changepoint filter."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from marblr import changepoints as cp

RINGS = cp.Spatial(distances=[[0, 1], [1, 0]], cutoffs=(0, 2))
MODELS = {
    "normal": cp.ChangepointModel(
        [cp.Trend(variance=(3, 0.1)), RINGS], 0.1, beta_run=0.1, beta_param=0.1
    ),
    "counts": cp.ChangepointModel(cp.Rate(dispersion=0.5), 0.1, beta_run=0.1, hazard_per="value"),
}
SERIES = np.where(np.eye(12, 2, -4), np.nan, np.arange(24).reshape(12, 2) % 5)


def started(name):
    online = cp.ChangepointFilter(MODELS[name], 2, keep=3, window=2)
    online.extend(SERIES[:6], times=[1, 2, 4, 5, 6, 9])
    return online


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_filter_carries_on_exactly(name, tmp_path):
    (online := started(name)).save(tmp_path / "state.json")
    loaded = cp.ChangepointFilter.load(tmp_path / "state.json")
    assert [loaded.update(y) for y in SERIES[6:]] == [online.update(y) for y in SERIES[6:]]
    with pytest.raises(ValueError, match="15 follows 15"):
        loaded.update([1, 1], time=15)


@pytest.mark.parametrize("name", MODELS)
def test_version_1_still_opens(name):
    loaded, online = (
        cp.ChangepointFilter.load(Path(__file__).parent / f"stored/{name}-v1.json"),
        started(name),
    )
    np.testing.assert_allclose(
        loaded.extend(SERIES[6:]).log_score, online.extend(SERIES[6:]).log_score
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda saved: saved.update(version=2),
        lambda saved: saved["state"].pop("a"),
        lambda saved: saved["options"].update(keep=4),
        lambda saved: saved["state"].update({"weights.rows": [2, 9]}),
        lambda saved: saved["state"].update({"weights.prob": [[1, 1, 1]]}),
        lambda saved: saved["state"].update({"weights.path": [[0, None, 0]]}),
    ],
)
def test_nonsense_is_refused(edit, tmp_path):
    started("counts").save(path := tmp_path / "state.json")
    edit(saved := json.loads(path.read_text()))
    path.write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="cannot be opened"):
        cp.ChangepointFilter.load(path)


def test_a_class_of_ones_own_is_given_to_load(tmp_path):
    @dataclass(frozen=True)
    class Mine(cp.Constant): ...

    cp.ChangepointFilter(cp.ChangepointModel(Mine(b0=3))).save(path := tmp_path / "state.json")
    with pytest.raises(ValueError, match="give that class"):
        cp.ChangepointFilter.load(path)
    assert cp.ChangepointFilter.load(path, Mine).model.segments == (Mine(b0=3),)
