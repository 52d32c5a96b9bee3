"""Dates are written by the standard library, and must come back as they were."""

import re
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from marblr.files.tables import read_table


def read(cells, order=None):
    table = read_table(pd.DataFrame({"when": list(cells)}))
    return table.times("when", date_order=order, allow_missing=True).tolist()


def midnight(t):
    return datetime(t.year, t.month, t.day)


def months(count):
    return lambda t: datetime(t.year, t.month - (t.month - 1) % count, 1)


def minute(t):
    return t.replace(second=0, microsecond=0, tzinfo=None)


def second(t):
    return t.replace(microsecond=0, tzinfo=None)


def in_utc(t):
    return second(t.astimezone(UTC))


def stata_week(t):
    return min(52, (t.timetuple().tm_yday + 6) // 7)


# Each form, with what it keeps of a moment. The braces take parts that strftime has no code for.
FORMS = {
    **dict.fromkeys(["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d%m%Y", "%G-W%V-%u"], midnight),
    **dict.fromkeys(["%d/%m/%Y", "{t.month}/{t.day}/%y", "%d.%m.%Y", "%a %d/%m/%Y"], midnight),
    **dict.fromkeys(["%d %b %Y", "%b %d, %Y", "%d{MON}%Y", "%d-%b-%y", "%Y-%b-%d"], midnight),
    "%A, %B {t.day}{th}, %Y": midnight,
    **dict.fromkeys(["%Y-%m", "%b %Y", "%m/%Y", "%m.%Y", "%Ym{t.month}", "%b-%y"], months(1)),
    **dict.fromkeys(["%YQ{q}", "Q{q} %Y", "%Yq{q}"], months(3)),
    "%Yh{h}": months(6),
    "%G-W%V": lambda t: midnight(t) - timedelta(t.weekday()),
    "%Yw{w}": lambda t: datetime(t.year, 1, 1) + timedelta(7 * stata_week(t) - 7),
    **dict.fromkeys(["%Y-%m-%d %H:%M", "%m/%d/%Y %I:%M %p", "%H:%M %d/%m/%Y"], minute),
    **dict.fromkeys(["%d{MON}%Y:%H:%M:%S", "%Y-%m-%d %H-%M-%S", "%Y%m%dT%H%M%S"], second),
    **dict.fromkeys(["%a %b %d %H:%M:%S %Y", "%d{MON}%y:%H:%M:%S"], second),
    "%Y-%m-%d %H:%M:%S.%f": lambda t: t.replace(tzinfo=None),
    **dict.fromkeys(["%Y-%m-%dT%H:%M:%S%:z", "%a %b %d %Y %H:%M:%S GMT%z"], in_utc),
    **dict.fromkeys(["%Y-%m-%d %H:%M:%S UTC%:z", "%a, %d %b %Y %H:%M:%S %z"], in_utc),
}


def write(t, form):
    endings = {1: "st", 2: "nd", 3: "rd"} if t.day not in (11, 12, 13) else {}
    parts = {"q": (t.month + 2) // 3, "h": (t.month + 5) // 6, "w": stata_week(t)}
    parts |= {"MON": f"{t:%b}".upper(), "th": endings.get(t.day % 10, "th")}
    return t.strftime(form.format(t=t, **parts))


@pytest.mark.parametrize("form", FORMS)
def test_random_dates_come_back(form):
    rng = np.random.default_rng(list(form.encode()))
    for _ in range(3):
        start, years = datetime(rng.integers(1941, 2015), 1, 1), rng.uniform(2, 20)
        zones = [timezone(timedelta(minutes=30 * int(k))) for k in rng.integers(-24, 29, 80)]
        days = np.sort(rng.uniform(0, 365 * years, 80))
        times = [(start + timedelta(d)).replace(tzinfo=z) for d, z in zip(days, zones, strict=True)]
        cells = [write(t, form) for t in times]
        assert read([*cells, ""]) == [*map(FORMS[form], times), None]


def test_every_form_in_the_manual_is_among_those_tried():
    manual = (Path(__file__).parents[2] / "docs" / "input-files.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*?) \|", manual.split("## Times")[1].split("##")[0], re.MULTILINE)
    shown = {cell for row in rows for cell in re.findall("`(.*?)`", row)}
    moment = datetime(2024, 1, 31, 16, 51, 10, tzinfo=timezone(timedelta(hours=1)))
    assert len(shown) > 25
    assert shown <= {write(moment, form) for form in FORMS}


@pytest.mark.parametrize(
    ("cells", "order", "expected"),
    [
        (["Thu 01/02/2024"], None, ["2024-02-01"]),
        (["Thu 01/02/2024", "5 Feb 2024"], "day-first", ["2024-02-01", "2024-02-05"]),
        (["2021-03-01 09:00 UTC-4", "2021-03-01 9 pm"], None, ["2021-03-01T13", "2021-03-01T21"]),
        (["24-01-31", "24-02-01"], "year-first", ["2024-01-31", "2024-02-01"]),
        (["1-Jan-60", "1-Jan-68", "1-Jan-75"], None, ["1960", "1968", "1975"]),
        (["1-Jan-70", "1-Jan-24"], None, ["1970", "2024"]),
        (["2020-W53", "2021W01"], None, ["2020-12-28", "2021-01-04"]),
        (["0622-01-01", "2024-01-31 24:00"], None, ["0622", "2024-02-01"]),
    ],
)
def test_what_a_cell_leaves_open_is_settled_by_its_column(cells, order, expected):
    assert read(cells, order) == np.array(expected, "M8[us]").tolist()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-31", "Fri 2024-02-01"], "row 1.*weekday"),
        (["2024-01-31", "2024-02-01 09:00 CET"], "row 1.*not a date"),
        (["2024-01-31", "2024-02-01 16-05"], "row 1.*not a date"),
        (["2024-01-31", "15 Jan 08:10:00"], "row 1.*not a date"),
        (["2024-01-31", "2024-02-01 13:00 AM"], "row 1.*not a date"),
        (["2021-W52", "2021-W53"], "row 1.*not a date"),
        (["13/01/2023", "29/02/2023"], "row 1.*not a date"),
        (["20230228", "20230229"], "row 1.*not a date"),
        (["24-01-30", "24-01-31", "24-02-01"], "row 0.*--date-order year-first"),
        (["Jan-07", "Jan-14", "Jan-21"], "row 0.*four digits"),
        (
            [f"2024-{day:02}-01" for day in range(7, 13)] + [f"{d}/01/2024" for d in range(13, 19)],
            "row 6.*swapped day and month",
        ),
    ],
)
def test_a_doubtful_date_is_refused_with_its_row(cells, message):
    with pytest.raises(ValueError, match=message):
        read(cells)
