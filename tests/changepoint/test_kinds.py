"""The defaults on the kinds of series that people bring: long, sparse, seasonal and uneven."""

import json

import numpy as np
import pandas as pd
import pytest

import marblr as mb
from marblr.cli.main import main
from marblr.files.spacing import Spacing
from marblr.validation.experiments.knoblauch2018.scoring import f1_score, far_from

MONTHS = pd.date_range("2010-01-01", periods=120, freq="MS")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def near(found, expected, margin=3):
    points = found.changepoints
    return len(points) == len(expected) and not far_from(points, expected, margin)


@pytest.mark.parametrize(
    ("n", "every", "height", "turns"),
    [
        (5000, 100, 3, True),
        (2000, 20, 10, True),
        (1000, 20, 3, True),
        (2000, 100, 3, False),
        (1000, 20, 10, False),
    ],
)
def test_many_steps_are_found_and_are_no_season(rng, n, every, height, turns):
    level, steps = np.arange(n) // every, range(every, n, every)
    found = mb.detect_changes(height * (level % 2 if turns else level) + rng.normal(size=n))
    assert len(far_from(steps, found.changepoints, 5)) <= 0.05 * len(steps)
    assert len(far_from(found.changepoints, steps, 5)) <= 0.05 * len(steps)


def test_even_steps_are_told_from_the_season_that_hides_them(rng):
    t = np.arange(2000)
    found = mb.detect_changes(
        3 * (t // 100 % 2) + 5 * np.sin(t * np.pi / 6) + rng.normal(size=2000)
    )
    assert (found.periods, near(found, range(100, 2000, 100), 5)) == ([12], True)


def test_two_seasons_are_found_with_no_dates(rng):
    t = np.arange(2000)
    y = 5 * np.sin(t * np.pi / 12) + 4 * np.sin(t * np.pi / 84) + 4 * (t >= 900)
    found = mb.detect_changes(y + rng.normal(size=2000))
    assert (found.periods, near(found, [900])) == ([168], True)  # of which 24 is a harmonic


def test_a_giant_step_does_not_hide_its_neighbours(rng):
    y = np.repeat([0, 4, 1e5, 1e5 + 4], 50) + rng.normal(size=200)
    assert near(mb.detect_changes(y), [50, 100, 150])


STEADY = {
    "binary": lambda rng: rng.random(200) < 0.3,
    "sparse counts": lambda rng: rng.poisson(0.3, 100),
    "dispersed counts": lambda rng: rng.negative_binomial(1, 0.3, 40),
    "rounded": lambda rng: 20 + rng.normal(0, 0.4, 200).round(),
    "walk": lambda rng: rng.normal(size=300).cumsum(),
    "price": lambda rng: np.exp(rng.normal(0, 0.05, 300).cumsum()),
    "season": lambda rng: 10 * np.sin(np.arange(120) * np.pi / 6) + rng.normal(size=120),
    "gap": lambda rng: np.insert(rng.normal(size=200), 100, np.full(1000, np.nan)),
}


@pytest.mark.parametrize("kind", STEADY)
def test_a_series_with_no_change_seldom_shows_one(rng, kind):
    # At a rate of 5%, three or more of ten have a chance of 0.01.
    assert sum(len(mb.detect_changes(STEADY[kind](rng)).changepoints) > 0 for _ in range(10)) < 3


@pytest.mark.parametrize("kind", ["proportions", "counts"])
def test_a_rare_event_becomes_common(rng, kind):
    rate = np.repeat([0.05, 0.3], 300)
    found = mb.detect_changes(rng.poisson(rate) if kind == "counts" else rng.random(600) < rate)
    assert (found.kind, near(found, [300], 30)) == (kind, True)
    np.testing.assert_allclose(found.segments["rate"], [0.05, 0.3], atol=0.09)


@pytest.mark.parametrize("part", ["trials", "exposure"])
def test_counts_are_judged_by_what_they_are_out_of(rng, part):
    sizes = np.repeat([200, 2000, 2000], 40)
    events = rng.binomial(sizes, np.repeat([0.02, 0.02, 0.03], 40))
    table = pd.DataFrame({"month": MONTHS, "events": events, part.title(): sizes})
    assert near(mb.detect_changes(table), [80])
    assert near(mb.detect_changes(events, **{part: sizes}), [80])


def test_an_exposure_beside_measurements_is_one_more_series(rng):
    table = pd.DataFrame({"exposure": rng.random(30), "response": rng.normal(size=30)})
    assert mb.detect_changes(table).series.columns == ["exposure", "response"]


def test_counts_with_a_season(rng):
    rate = 4 * np.exp(np.sin(np.arange(120) * np.pi / 6)) * np.repeat([1, 2], 60)
    found = mb.detect_changes(pd.Series(rng.poisson(rate), MONTHS))
    assert (found.kind, found.periods, near(found, [60])) == ("counts", [12], True)


def test_a_season_is_found_given_or_refused(rng):
    y = 10 * np.sin(np.arange(120) * np.pi / 6) + np.repeat([0, 8], 60) + rng.normal(size=120)
    for found in (mb.detect_changes(y), mb.detect_changes(y, period=12)):
        assert (found.changepoints.tolist(), found.periods) == ([60], [12])
    assert "a season of a year (12 steps)" in mb.detect_changes(pd.Series(y, MONTHS)).notes[0]
    assert "no season" in mb.detect_changes(y, period="none").notes[0]
    assert np.abs(found.forecasts().mean[70:, 0] - y[70:]).mean() < 1.2
    for period, message in (("year", "needs dates"), (61, "twice as long"), ("often", "number of")):
        with pytest.raises(ValueError, match=message):
            mb.detect_changes(y, period=period)


def test_daily_values_have_weeks_and_years(rng):
    days, t = pd.date_range("2020", periods=1100), np.arange(1100)
    y = 5 * (days.day_of_week > 4) + 6 * np.sin(t / 58.13) + 4 * (t >= 700) + rng.normal(size=1100)
    found = mb.detect_changes(pd.Series(y, days))
    assert (np.round(found.periods).tolist(), near(found, [700])) == ([7, 365], True)


def test_lines_and_walks_keep_to_the_real_times(rng):
    days = np.r_[0:60, 160:220]
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    line, walk = 0.1 * days + rng.normal(0, 0.5, 120), 3 * rng.normal(size=220).cumsum()[days]
    for y in (line, walk):
        assert near(mb.detect_changes(pd.Series(y, dates)), [])
    assert near(mb.detect_changes(line), [60])


def test_a_walk_shows_its_jump_and_not_its_outlier(rng):
    y = rng.normal(12 * (np.arange(300) == 150)).cumsum()
    y[70] += 30
    found = mb.detect_changes(y)
    assert (found.kind, found.changepoints.tolist()) == ("walk", [150])


@pytest.mark.parametrize(
    ("frequency", "cycles"),
    [
        ("ME", {"year": 12}),
        ("QS", {"year": 4}),
        ("YS", {}),
        ("W", {"year": 52}),
        ("B", {"week": 5, "year": 261}),
        ("6h", {"day": 4, "week": 28, "year": 1461}),
    ],
)
def test_the_calendar_gives_steps_and_cycles(frequency, cycles):
    spacing = Spacing.of(pd.date_range("2001", periods=30, freq=frequency).delete(9).to_numpy())
    assert spacing.steps.tolist() == [*range(9), *range(10, 30)]
    assert {name: round(steps) for name, steps in spacing.cycles.items()} == cycles


def test_a_smooth_curve_is_cut_with_little_confidence():
    found = mb.detect_changes(np.tanh(np.linspace(-4, 4, 300)))
    assert found.confidence.max() < 0.6 < found.filtered.smoothed_change_prob.sum()


@pytest.fixture
def sites(rng):
    values = {
        "north": np.repeat([0, 5], 60) + rng.normal(size=120),
        "=1+1": rng.poisson(0.5, 120),
        "shut": np.nan,
    }
    table = pd.DataFrame({"month": MONTHS, **values}).melt("month", var_name="site")
    return table.sample(frac=1, random_state=0)


def test_each_group_is_searched_as_it_would_be_alone(sites):
    found = mb.detect_changes(sites, by="site")
    alone = mb.detect_changes(sites.query("site == 'north'").sort_values("month"))
    assert found["north"].to_dict() == alone.to_dict()
    assert (list(found), found.empty, found["=1+1"].kind) == (["=1+1", "north"], ["shut"], "counts")
    assert found.segments[["site", "index"]].to_numpy().tolist() == [
        ["=1+1", 0],
        ["north", 0],
        ["north", 60],
    ]
    with pytest.raises(ValueError, match=r"comes twice.*--by"):
        mb.detect_changes(sites)


def test_the_command_writes_one_table_for_all_groups(sites, tmp_path, capsys):
    sites.to_csv(tmp_path / "long.csv", index=False)
    assert (
        main(["detect", str(tmp_path / "long.csv"), "--by", "Site", "--out", str(tmp_path / "out")])
        == 0
    )
    assert "1 changepoint, in 1 of 2 groups" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out/segments.csv")["Site"].tolist() == [
        "'=1+1",
        "north",
        "north",
    ]
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["groups"]["north"]["dates"] == ["2015-01-01"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("3,2", "row 3, column 'n'.*fewer trials"),
        ("1,", "row 3, column 'n'.*above 0"),
        ("0.5,9", "row 3, column 'y'.*not a count"),
    ],
)
def test_impossible_counts_are_refused_by_row(tmp_path, rows, message):
    (tmp_path / "y.csv").write_text(f"y,n\n1,9\n{rows}\n")
    with pytest.raises(ValueError, match=message):
        mb.detect_changes(tmp_path / "y.csv", trials="n")


def test_public_series(shared):
    folder = shared / "data/changepoints"
    assert not far_from([169], mb.detect_changes(folder / "seatbelt_drivers.csv").changepoints, 1)
    (year,) = mb.detect_changes(folder / "coal_disasters.csv").dates
    assert 1886 <= year <= 1894
    scores = [
        f1_score(
            mb.detect_changes(np.array(case["series"], float).T).changepoints,
            list(case["annotations"].values()),
        )
        for case in json.loads((folder / "tcpd.json").read_text()).values()
    ]
    assert np.mean(scores) >= 0.82
