import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit

import marblr as mb
from marblr.cli.main import main
from marblr.inference.logistic.results import NORMAL_SCORES, pool_runs
from marblr.plots.checks import plot_sweep
from marblr.plots.style import new_figure
from marblr.validation.comparison import checkpoints
from marblr.validation.comparison.errors import measure_errors
from marblr.validation.comparison.judging import judge
from marblr.validation.diagnostics import Diagnosis


@pytest.fixture(scope="module")
def example():
    return mb.compare(*mb.example())


def gaussian_answer(mean, sd):
    return {
        "theta_mean": np.array([[mean]]),
        "theta_cov": np.array([[[sd**2]]]),
        "theta_quantile": (mean + sd * NORMAL_SCORES)[None, None],
    }


def gaussian_errors(mean, sd, exact_means=(0.0, 0.0)):
    stream = mb.Stream([[1]], [1])
    fast = pool_runs(stream, [gaussian_answer(mean, sd)] * 2)
    exact = pool_runs(stream, [gaussian_answer(centre, 2.0) for centre in exact_means])
    return measure_errors(fast, exact, stream)


def test_measures_have_their_known_values_for_gaussians():
    errors = gaussian_errors(1.0, 1.0)
    assert errors["mean_error"].item() == pytest.approx(0.5)
    assert errors["sd_ratio"].item() == pytest.approx(0.5)
    coverage = np.diff(stats.norm.cdf([1 - 1.959964, 1 + 1.959964], scale=2))
    assert errors["coverage"].item() == pytest.approx(coverage[0], abs=1e-6)
    distance = stats.foldnorm.mean(1) / 2  # E|1 + z − 2z|, in exact SDs
    assert errors["wasserstein"].item() == pytest.approx(distance, abs=2e-3)


def test_monte_carlo_error_is_carried_into_the_verdict():
    runs = 0.08 * stats.zscore(np.arange(8), ddof=1)
    se = gaussian_errors(0.2, 2.0, runs)["mean_error_se"].item()
    assert se == pytest.approx(0.08 / np.sqrt(8) / 2, rel=0.01)
    for mean, status in ((0.02, "agrees"), (0.19, "inconclusive"), (0.4, "differs")):
        assert judge(gaussian_errors(mean, 2.0, runs), mb.Tolerance(), True).status == status


def test_the_example_tells_the_filters_apart(example):
    assert example.reference.method == "grid"
    assert example.verdicts["mixture"].status == "agrees"
    assert example.verdicts["paper"].status == "differs"
    assert "at batch" in example.verdicts["paper"].reason
    assert example.errors["mixture"]["coverage_overall"] == pytest.approx(0.95, abs=0.005)
    assert "<table" in example._repr_html_()


def test_attribution_runs_from_the_printed_filter_to_the_default(example):
    left, shares = example.attribution["error_left"], example.attribution["share"]
    assert left.iloc[0] == pytest.approx(example.errors["paper"]["mean_error_overall"])
    assert left.iloc[-1] == pytest.approx(example.errors["mixture"]["mean_error_overall"])
    assert example.attribution["kind"][shares.idxmax()] == "a different model"


@pytest.mark.parametrize(("asked", "used"), [("auto", "smc"), ("mcmc", "mcmc")])
def test_samplers_stand_in_above_two_dimensions(asked, used, tmp_path):
    model = mb.MarBLR([0, 1, 0], 0.2 * np.eye(3), 0.1, 1)
    check = mb.compare(model, mb.simulate_scores(9, 40, d=3, seed=0), reference=asked, effort=0.5)
    assert check.reference.method == used
    assert check.verdicts["mixture"].status == "agrees"
    errors = check.errors["mixture"]
    certain = {name for name in errors if name.endswith("_se") and (errors[name] < 1e-12).all()}
    assert certain == {"log_loss_se", "log_loss_overall_se"}  # the filter's own
    assert "±" in check.save(tmp_path).read_text()


@pytest.mark.parametrize("rhat", [1.2, np.nan])
def test_a_reference_that_has_not_converged_never_agrees(model, stream, monkeypatch, rhat):
    monkeypatch.setattr(checkpoints, "diagnose", lambda draws: Diagnosis(rhat, 5000))
    check = mb.compare(model, stream.prefix(2), reference="mcmc", effort=0.2)
    assert {verdict.status for verdict in check.verdicts.values()} == {"inconclusive"}


def test_too_few_particles_are_inconclusive(model, stream):
    check = mb.compare(model, stream, reference="smc", effort=0.001)
    assert not check.reference.converged
    assert check.verdicts["mixture"].status == "inconclusive"


class Vandal(mb.OnlineFilter):
    def update(self, features, outcomes):
        log_evidence = super().update(features, outcomes)
        features[:] = 0
        return log_evidence


class Raises(mb.OnlineFilter):
    def update(self, features, outcomes):
        raise RuntimeError("<b>out of cheese</b>")


class GivesNaN(mb.OnlineFilter):
    mean = np.array([0, np.nan])


def test_anyones_filter_is_judged_and_failures_are_kept(model, stream, tmp_path):
    order = np.random.default_rng(0).permutation(stream.n_rows)
    stream = mb.Stream(stream.features[order], stream.outcomes[order], stream.batch_index[order])
    own = mb.run_filter(model, stream)
    arrays = mb.Moments(own["theta_mean"].values, own["theta_cov"].values, risk=own["risk"].values)
    short = mb.Moments(own["theta_mean"][1:], own["theta_cov"][1:])
    filters = {"own": "mixture", "class": Vandal, "arrays": arrays, "dataset": own}
    broken = {"raises": Raises, "nan": GivesNaN, "short": short}
    check = mb.compare(model, stream, filters=filters | broken)
    for name in filters:
        assert check.verdicts[name].status == "agrees"
        for measure in ("mean_error", "risk_error"):
            xr.testing.assert_allclose(check.errors[name][measure], check.errors["own"][measure])
    for name, cause in zip(broken, ("cheese", "finite", "shape"), strict=True):
        assert check.verdicts[name].status == "failed"
        assert cause in check.verdicts[name].reason
    assert "&lt;b&gt;out of cheese" in check.save(tmp_path).read_text()


class InPlace:
    """Works on the arrays that the model gives it, and reads the prior again at every batch."""

    def __init__(self, model, own=lambda array: array):
        self.model, self.mean, self.cov = model, own(model.theta_init), own(model.sigma_init)

    def predict(self, features):
        return expit(features @ self.mean)

    def update(self, features, outcomes):
        risk = self.predict(features)
        self.cov += 0.1 * self.model.sigma_init
        information = (features.T * risk * (1 - risk)) @ features
        self.cov[:] = np.linalg.inv(np.linalg.inv(self.cov) + information)
        self.mean += self.cov @ features.T @ (outcomes - risk)


def test_a_filter_that_works_in_place_harms_nobody(model, stream):
    careful = {"careful": partial(InPlace, own=np.copy), "mixture": "mixture"}
    check = mb.compare(model, stream, filters={"in place": InPlace} | careful)
    assert model.theta_init.tolist() == [0, 1]
    assert check.verdicts["mixture"].status == "agrees"
    xr.testing.assert_equal(check.results["in place"], check.results["careful"])


MONTHS = pd.date_range("2024-01-01", periods=3, freq="MS")


@pytest.mark.parametrize(
    "labels",
    [
        MONTHS.date,
        MONTHS.tz_localize("CET"),
        MONTHS.to_period(),
        np.array(["$a", "b$", "c"]),
        np.zeros(3),
    ],
    ids=["dates", "zoned", "periods", "text", "one batch"],
)
def test_any_sortable_label_reaches_the_report(model, labels, tmp_path):
    rows = mb.simulate_scores(3, 10, seed=0)
    stream = mb.Stream(rows.features, rows.outcomes, labels[rows.batch_index])
    mb.compare(model, stream, filters=["mixture"]).save(tmp_path)
    assert xr.load_datatree(tmp_path / "results.nc")["errors"].sizes["batch"] == len(set(labels))


def test_the_sweep_is_labelled_and_keeps_failures():
    axes = {"event_rate": [0.3], "d": [2], "prior_sd": [0.5], "shift_size": [0, 1]}
    filters, runner = ["mixture", "paper", Raises], mb.Runner(workers=1)
    result = mb.sweep(filters, batch_size=[5, 50], n_batches=10, runner=runner, **axes)
    assert result["mean_error"].shape == (3, 2, 1, 1, 1, 2, 2)
    errors = result["mean_error"].sel(batch_size=50, shift_size=1)
    assert errors.sel(filter="mixture").max() < 0.03 < errors.sel(filter="paper").min()
    assert result["mean_error"].sel(filter="Raises").isnull().all()
    assert result["failure"].sel(filter="Raises").str.contains("cheese").all()
    ax = plot_sweep(result, "Raises", new_figure()[1][0])
    assert [text.get_text() for text in ax.texts] == ["×"] * 4


def test_the_command_runs_on_a_simulated_example(tmp_path, capsys):
    assert main(["compare", "--out", str(tmp_path)]) == 0
    assert "Simulated" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "report.html",
        "results.nc",
        "summary.json",
    ]
    page = (tmp_path / "report.html").read_text()
    assert page.index("Simulated") < page.index("agrees") < page.index("<img")
    assert "http" not in page.replace("data:image/png;base64", "").split("<img")[0]
    summary = json.loads((tmp_path / "summary.json").read_text())
    errors = xr.load_datatree(tmp_path / "results.nc")["errors"]
    stored = abs(errors["mean_error"].sel(filter="paper")).mean()
    assert summary["filters"]["paper"]["mean_error"] == pytest.approx(stored)


@pytest.fixture
def risks_file(stream, tmp_path):
    dates = pd.date_range("2024-01-01", periods=8, freq="MS")[stream.batch_index]
    columns = {"time": dates, "$p$ <i>": expit(stream.features[:, 1]), "outcome": stream.outcomes}
    pd.DataFrame(columns).to_csv(tmp_path / "risks.csv", index=False)
    return ["compare", str(tmp_path / "risks.csv"), "--score", "$p$ <i>", "--out", str(tmp_path)]


def test_the_command_chooses_a_prior_or_takes_one(risks_file, tmp_path, capsys):
    assert main(risks_file) == 0
    assert "Prior (chosen" in capsys.readouterr().out
    assert "<i>" not in (tmp_path / "report.html").read_text()
    assert main([*risks_file, "--prior-sd", "0.5", "2", "--alpha", "0"]) == 0
    model = json.loads((tmp_path / "summary.json").read_text())["model"]
    assert (model["name"], model["sigma_init"]) == ("BLR", [[0.25, 0], [0, 4]])


def test_a_prior_given_in_full_is_not_searched_for(risks_file, monkeypatch, capsys):
    monkeypatch.setattr("marblr.revision.priors.favoured_prior", None)
    assert main([*risks_file, "--theta-init", "0", "1", "--prior-sd", "1", "--alpha", "0"]) == 0
    assert "Prior (as given)" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["compare", "check", "reproduce well-log", "detect none.csv"])
def test_an_output_folder_that_is_a_file_is_refused_first(command, tmp_path, capsys):
    (tmp_path / "taken").touch()
    assert main([*command.split(), "--out", str(tmp_path / "taken" / "new")]) == 2
    assert "is a file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--alpha", "2"], "alpha"),
        (["--theta-init", "1"], "--theta-init needs"),
        (["--outcome", "died"], "died"),
        (["--regret-budget", "1e-12"], "budget"),
    ],
)
def test_a_refusal_is_one_line(risks_file, tmp_path, capsys, flags, message):
    assert main([*risks_file, *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "report.html").exists()


def test_filters_and_help_do_not_import_the_heavy_libraries():
    code = (
        "import sys, marblr as mb; from marblr.cli.main import COMMANDS, _build_parser;"
        "[_build_parser(name) for name in COMMANDS]; print('numba' in sys.modules);"
        "mb.run_filter, mb.Reviser; print({'pymc', 'arviz', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["False", "set()"]
