import sys

import numpy as np
import pandas as pd
import pytest

import marblr as mb
from marblr.cli.main import main
from marblr.validation.benchmark import runs
from marblr.validation.benchmark.suite import SUITE

MODEL = mb.BLR([0, 1], np.eye(2))
HERE = mb.Runner(workers=1, progress=False)


def small(rng):
    return MODEL, mb.simulate_scores(3, 10, seed=rng)


class Fussy(mb.filters.EKF):
    def update(self, features, outcomes):
        if outcomes[0]:
            raise ArithmeticError("an event came first")
        return super().update(features, outcomes)


def test_the_figures_are_those_of_compare_with_their_errors():
    names = ["small", "ADF", "EKF"]
    found = mb.benchmark(problems={"small": small}, only=names, replicates=3, runner=HERE)
    streams = [runs._Source("small", small, 0).draw(k)[1] for k in range(3)]
    filters = [mb.filters.ADF, mb.filters.EKF]
    figures = pd.concat(mb.compare(MODEL, each, filters=filters).figures for each in streams)
    figures["excess_log_loss"] = figures["log_loss"] - figures["exact_log_loss"]
    figures["agrees"] = 1.0 * (figures["verdict"] == "agrees")
    results = found.results.set_index(["measure", "filter"])
    for measure in ("mean_error", "joint_mean_error", "excess_log_loss", "agrees"):
        expected = figures.groupby("filter")[measure].agg(["mean", "sem"])
        np.testing.assert_allclose(
            results.loc[measure].loc[expected.index, ["mean", "se"]], expected, atol=1e-5
        )
    assert list(found.leaderboard.index) == ["ADF", "EKF"]
    assert found.leaderboard.loc["ADF", "mean_error_se"] == pytest.approx(
        results.loc[("mean_error", "ADF"), "se"]
    )


def test_a_new_filter_or_replicate_costs_only_itself(tmp_path, monkeypatch):
    runner, calls = mb.Runner(workers=1, store=tmp_path, progress=False), []

    def counting(name, real):
        return lambda *arguments: (calls.append(name), real(*arguments))[1]

    for name in ("exact_answer", "score"):
        monkeypatch.setattr(runs, name, counting(name, getattr(runs, name)))
    options = {"problems": {"small": small}, "runner": runner}
    first = mb.benchmark(only=["small", "EKF"], replicates=2, **options)
    calls.clear()
    second = mb.benchmark(only=["small", "EKF", "ADF"], replicates=2, **options)
    assert calls == ["score"] * 2
    assert second.by_problem("seconds").loc["EKF"].equals(first.by_problem("seconds").loc["EKF"])
    mb.benchmark(only=["small", "EKF"], replicates=3, **options)
    assert calls[2:] == ["exact_answer", "score"]


def test_a_failure_is_marked_and_names_stay_text(tmp_path):
    filters = {"=a_b|<i>$": Fussy}
    found = mb.benchmark(filters, {"small": small}, only=["small", "MeanField"], runner=HERE)
    assert 0 < found.leaderboard["failed"].iloc[-1] < 1
    assert "an event came first" in str(found)
    assert "<i>" not in found.save(tmp_path).read_text("utf-8")
    assert r"=a\_b$|$$<$i$>$\$$\dagger$" in found.to_latex()
    assert r"| =a\_b\|\<i>$† |" in found.to_markdown()
    assert "'=a_b" in (tmp_path / "results.csv").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "abrupd"}, "no filter or problem 'abrupd'"),
        ({"filters": {"ADF": Fussy}}, "already has a filter 'ADF'"),
        ({"filters": [MODEL]}, "any model and stream"),
        ({"problems": {"mine": MODEL}}, r"must be \(model, stream\)"),
        ({"replicates": 0}, "replicates"),
    ],
)
def test_a_bad_request_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        mb.benchmark(**options, runner=HERE)


def test_the_suite_draws_the_streams_of_its_version():
    drawn = [runs._Source(name, problem, 0).draw(0)[1] for name, problem in SUITE.items()]
    assert [int(stream.outcomes.sum()) for stream in drawn] == [
        187,
        138,
        299,
        20,
        19,
        297,
        76,
        120,
        308,
        324,
    ]


def test_the_command_takes_a_filter_and_a_file_and_can_be_run_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_filters.py").write_text("from marblr.filters import EKF\nclass Mine(EKF): pass")
    (tmp_path / "a.csv").write_text("time,score,outcome\n1,0.2,0\n1,0.6,1\n2,0.4,1\n")
    command = "benchmark a.csv --theta-init 0 1 --prior-sd 1 --alpha 0 --filter my_filters:Mine"
    command += " --only steady --replicates 1 --workers 1 --out here"
    for _ in range(2):
        assert main(command.split()) == 0
    results = pd.read_csv("here/results.csv")
    assert list(results.columns) == ["problem", "filter", "measure", "mean", "se"]
    errors = results.query("measure == 'mean_error'").pivot(index="filter", columns="problem")[
        "mean"
    ]
    assert errors.shape == (11, 2)
    assert errors.loc["Mine"].equals(errors.loc["EKF"])
    assert errors["steady"].idxmin() == "mixture"
    assert main(["benchmark", "--filter", "my_filters:Yours"]) == 2
    assert "cannot import my_filters:Yours" in capsys.readouterr().err
