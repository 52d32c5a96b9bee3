"""The three reproductions. The well-log's download is tried against a stand-in for the network."""

import hashlib

import numpy as np
import pandas as pd
import pooch
import pytest

from marblr.cli.main import main
from marblr.files import published
from marblr.validation.experiments.knoblauch2018.contamination import contamination
from marblr.validation.experiments.knoblauch2018.london import london
from marblr.validation.experiments.knoblauch2018.well_log import well_log


@pytest.fixture
def origin(monkeypatch, tmp_path):
    """The bytes that a download would get, or the error that it would meet."""
    served = {"content": b"1\n2\n"}

    def download(_url, path, _pooch):
        if isinstance(served["content"], Exception):
            raise served["content"]
        with open(path, "wb") as file:
            file.write(served["content"])

    monkeypatch.setattr(pooch.core, "choose_downloader", lambda *_, **__: download)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path)
    monkeypatch.setattr(published, "WELL_LOG_URL", "stand-in://well_log.txt")
    monkeypatch.setattr(published, "WELL_LOG_SHA256", hashlib.sha256(b"1\n2\n").hexdigest())
    return served


def test_the_download_is_kept(origin):
    assert published.fetch_well_log().read_bytes() == b"1\n2\n"
    origin["content"] = ConnectionError()
    assert published.fetch_well_log().read_bytes() == b"1\n2\n"


@pytest.mark.parametrize(
    ("content", "cause"), [(b"3\n", "checksum"), (ConnectionError(), "Connection")]
)
def test_a_bad_download_is_refused(origin, content, cause, tmp_path):
    origin["content"] = content
    with pytest.raises(ValueError, match=f"{cause}.*--data"):
        published.fetch_well_log()
    assert not list(tmp_path.iterdir())


def test_well_log(shared):
    path = shared / "data/changepoints/well_log.txt"
    assert hashlib.sha256(path.read_bytes()).hexdigest() == published.WELL_LOG_SHA256
    scores = well_log(np.loadtxt(path)).scores.pivot_table("value", ["setting", "method"], "metric")
    # These counts were also found by an independent implementation.
    counts = scores.loc["well-log", ["changepoints", "false"]]
    assert counts.loc["robust-published"].tolist() == [34, 14]
    assert counts.loc["robust-beta-0.2"].tolist() == [15, 0]


def test_ar_outliers(tmp_path):
    words = [
        "reproduce",
        "ar-outliers",
        "--replicates",
        "1",
        "--workers",
        "1",
        "--out",
        str(tmp_path),
    ]
    assert main(words) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results)[:5] == ["setting", "method", "metric", "mean", "se"]
    f1 = results[results["metric"] == "f1"].set_index("method")["mean"]
    assert f1["robust-published"] == 1 > f1["standard"]
    assert "Reproduced" in (tmp_path / "report.html").read_text()


def test_london_finds_a_planted_charge():
    days = np.arange("2003-01-18", "2003-03-19", dtype="M8[D]")
    nox = np.random.default_rng(0).normal(size=(60, 2))
    nox[30:] -= 8
    distances = np.array([[0.0, 15.0], [15.0, 0.0]])
    scores = london(nox, days, distances, distances).scores.pivot_table("value", "method", "metric")
    assert scores.loc["robust-default", "days-from-charge"] == 0


def test_distances_follow_the_series_own_order_of_sites(tmp_path):
    (tmp_path / "km.csv").write_text("c,a,b\n0,2,1\n2,0,3\n1,3,0\n")
    distances = published._distances(tmp_path / "km.csv", ["a", "b", "c"])
    assert distances.tolist() == [[0, 3, 2], [3, 0, 1], [2, 1, 0]]


def test_london_needs_data(capsys, tmp_path):
    assert main(["reproduce", "london", "--out", str(tmp_path)]) == 2
    assert "--data" in capsys.readouterr().err


def test_contamination_moves_only_the_standard_predictive(tmp_path, capsys):
    assert main(["reproduce", "contamination", "--out", str(tmp_path)]) == 0
    assert "Reproduced: the robust predictive" in capsys.readouterr().out
    values, grid, curves = contamination().densities
    assert np.trapezoid(list(curves.values()), grid) == pytest.approx(1, abs=1e-3)
    assert grid[curves["standard"].argmax()] == pytest.approx(values.mean(), abs=0.05)
