"""`marblr detect`: the changepoints of a series in a file."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from marblr.cli.options import add_table_arguments
from marblr.support.atomic import atomic_path, write_texts


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a table with one row for each time")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="write segments.csv, summary.json and report.html here",
    )
    add("--plot", type=Path, metavar="IMAGE", help="draw the result in a .png, .svg or .pdf file")
    add("--json", action="store_true", help="print the summary as JSON, not as a table")
    add("--compare", action="store_true", help="also measure the distance from exact inference")
    add("--seed", type=int, default=0, help="for the sampling that --compare may need (default: 0)")

    group = parser.add_argument_group("reading the file")
    group.add_argument(
        "--time",
        metavar="COLUMN",
        help="dates or numbers; none keeps the rows' order (default: found)",
    )
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a series to search; may be repeated (default: every other column of numbers)",
    )
    group.add_argument("--by", metavar="COLUMN", help="search each of its groups by itself")
    group.add_argument("--trials", metavar="COLUMN", help="the number that each count is out of")
    group.add_argument("--exposure", metavar="COLUMN", help="time at risk, or the like, for counts")
    add_table_arguments(group)

    add = parser.add_argument_group("the model").add_argument
    add(
        "--period",
        action="append",
        help="of a season: a number of steps, day, week or year; or none (default: found)",
    )
    kinds = ("pieces", "steps", "walk", "counts", "proportions")
    add("--kind", choices=kinds, help="what the series is taken for (default: chosen by itself)")
    add("--standard", action="store_true", help="standard BOCPD, to which an outlier is a change")
    add("--hazard", type=float, metavar="P", help="the prior chance of a change at each value")
    add("--keep", type=int, metavar="N", help="run lengths kept for each model (default: 64)")


def run(arguments: Namespace) -> int:
    from marblr.files.writing import defuse
    from marblr.inference.changepoint.online import KEEP
    from marblr.tools.detect import detect_changes

    _check_targets(arguments)
    found = detect_changes(
        arguments.file,
        by=arguments.by,
        trials=arguments.trials,
        exposure=arguments.exposure,
        period=arguments.period,
        kind=arguments.kind,
        robust=not arguments.standard,
        hazard=arguments.hazard,
        keep=KEEP if arguments.keep is None else arguments.keep,
        time=arguments.time,
        columns=arguments.column,
        date_order=arguments.date_order,
        sheet=arguments.sheet,
        encoding=arguments.encoding,
    )
    comparison = found.compare(seed=arguments.seed) if arguments.compare else None
    summary = found.to_dict() | ({"comparison": comparison.to_dict()} if comparison else {})
    if arguments.plot:
        from marblr.plots.style import blank_figure

        with atomic_path(arguments.plot) as scratch:
            found.plot(blank_figure(8)).savefig(scratch, dpi=150)
    if arguments.out:
        texts = {
            "segments.csv": defuse(found.segments).to_csv(index=False),
            "summary.json": json.dumps(summary, indent=2) + "\n",
            "report.html": found.to_html(arguments.file.name, *filter(None, [comparison])),
        }
        write_texts(arguments.out, texts)

    if arguments.json:
        print(json.dumps(summary, indent=2))
        return 0
    print(found, *found.notes, sep="\n")
    if comparison:
        print(f"\n{comparison}")
    if arguments.out:
        print(f"Report: {arguments.out / 'report.html'}")
    return 0


def _check_targets(arguments: Namespace) -> None:
    """Before any work is done."""
    from marblr.files.outputs import check_folder, check_outputs

    if arguments.by and arguments.compare:
        raise ValueError("--compare is for one series; in Python, each group has `compare`")
    if arguments.plot:
        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"--plot must end in .png, .svg or .pdf, but is {arguments.plot}")
        check_outputs(arguments.plot, inputs=[arguments.file])
    if arguments.out:
        check_folder(arguments.out, "detect", arguments.file)
