"""A benchmark as a page, and as tables for a paper."""

import re
from collections.abc import Iterator
from itertools import batched

import pandas as pd

from marblr.plots.benchmark import plot_accuracy_against_time, plot_errors_by_problem
from marblr.plots.style import new_figure
from marblr.reports.page import Finding, Section, render_page
from marblr.validation.benchmark.standings import COLUMNS, Standings

_MEANINGS = {
    "mean_error": "The distance of a coefficient's mean from the exact one, in exact posterior "
    "SDs, averaged over batches and coefficients.",
    "joint_mean_error": "The same in the worst direction, which is the Mahalanobis distance.",
    "excess_log_loss": "The log loss of the filter's risks less that of the exact risks, in "
    "thousandths of a nat for each row. By chance, or under a wrong model, it can be negative.",
    "risk_kl": "The excess log loss that is expected if the exact risks are true, in the same "
    "units. It is the KL divergence between the risks, so it is never negative.",
    "agrees": "The percentage of streams on which compare's verdict is that the filter agrees.",
    "seconds": "Milliseconds to predict and learn a whole stream, a batch at a time from Python. "
    "A compiled filter has a head start that says nothing about its method.",
}
_OVERALL = (
    "Errors and times are geometric means over the problems, and the others are plain means. "
    "After ± is the standard error over replicates."
)
_PROBLEMS_ACROSS = 5  # as many as fit a page
_LATEX = {"±": r"$\pm$", "×": r"$\times$", "†": r"$\dagger$", "\\": r"\textbackslash{}"}
_LATEX |= {"~": r"\~{}", "^": r"\^{}", "<": "$<$", ">": "$>$", "|": "$|$"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


def benchmark_page(standings: Standings) -> str:
    best = standings.leaderboard.query("failed == 0").index[:1]
    lead = [f"Overall, {name} is nearest to the exact posterior." for name in best]
    findings = list(map(Finding, lead + standings.notes))
    title = "Online filters against the exact posterior"
    return render_page(title, standings.heading, findings, list(_sections(standings)))


def markdown_tables(standings: Standings) -> str:
    lines = []
    for caption, rows in _for_a_paper(standings):
        cells = [[re.sub(r"([\\|*_<`\[])", r"\\\1", cell) for cell in row] for row in rows]
        cells.insert(1, ["---"] * len(rows[0]))
        lines += [caption, "", *(f"| {' | '.join(row)} |" for row in cells), ""]
    return "\n".join(lines)


def latex_tables(standings: Standings) -> str:
    lines = [r"% From marblr benchmark. It needs \usepackage{booktabs,graphicx}."]
    escapes = str.maketrans(_LATEX)
    for caption, rows in _for_a_paper(standings):
        # The braces keep a name that starts with [ or * from joining the line break before it.
        head, *body = (
            "{}" + " & ".join(c.translate(escapes) for c in row) + r" \\" for row in rows
        )
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{caption.translate(escapes)}}}"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", head]
        lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines)


def _for_a_paper(standings: Standings) -> Iterator[tuple[str, list[list[str]]]]:
    failed = " † failed on some streams." * bool(standings.leaderboard["failed"].any())
    tables, errors = [(f"{standings.heading}. {_OVERALL}", standings.table)], standings.table_of()
    for problems in batched(errors.columns, _PROBLEMS_ACROSS):
        caption = "The error of the posterior mean, in exact posterior SDs."
        tables.append((caption, errors[list(problems)]))
    for caption, table in tables:
        rows = _named(table)
        yield caption + failed, [list(rows.columns), *rows.to_numpy().tolist()]


def _sections(standings: Standings) -> Iterator[Section]:
    overall, (first,) = new_figure(height=4.5)
    plot_accuracy_against_time(standings, ax=first)
    yield Section("The leaderboard", [_OVERALL, _named(standings.table), overall])
    each, (second,) = new_figure(height=2 + 0.4 * len(standings.problems))
    plot_errors_by_problem(standings, second)
    references = standings.references.groupby("problem", sort=False)
    problems = pd.DataFrame(
        {
            "about": standings.problems,
            "rows": references["rows"].median().astype(int),
            "streams": references.size(),
            "reference": references["method"].unique().map(", ".join),
        }
    )
    yield Section("The problems", [problems.reset_index(names="problem"), each])
    for measure, (heading, *_) in COLUMNS.items():
        blocks = (
            _MEANINGS[measure],
            _named(standings.table_of(measure).replace(" ± ", "\xa0±\xa0", regex=True)),
        )
        yield Section(f"By problem: {heading}", blocks)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(names="filter", allow_duplicates=True)
