"""`benchmark`: online filters, ranked against exact answers."""

import html
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import xarray as xr

from marblr.files.outputs import check_folder
from marblr.files.streams import Names, listed
from marblr.files.writing import defuse
from marblr.inference.logistic.answers import Moments
from marblr.models.logistic import Prior
from marblr.support.arrays import count_at_least, number_within
from marblr.support.atomic import write_texts
from marblr.validation.benchmark.entrants import ENTRANTS, is_compiled
from marblr.validation.benchmark.runs import run_trials
from marblr.validation.benchmark.standings import Standings
from marblr.validation.benchmark.suite import SUITE, SUITE_NAME, Problem
from marblr.validation.comparison.contenders import Contender, Contenders, name_contenders
from marblr.validation.runner.runner import Runner


class Benchmark(Standings):
    """What `benchmark` returns. It prints as a leaderboard; `Standings` describes the rest."""

    def to_html(self) -> str:
        """The report, as one self-contained page."""
        from marblr.reports.benchmark import benchmark_page

        return benchmark_page(self)

    def to_markdown(self) -> str:
        """The leaderboard, and the mean error on each problem."""
        from marblr.reports.benchmark import markdown_tables

        return markdown_tables(self)

    def to_latex(self) -> str:
        """The tables of `to_markdown`."""
        from marblr.reports.benchmark import latex_tables

        return latex_tables(self)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the report, the results and the tables; return the report's path."""
        folder = check_folder(folder, "benchmark")
        texts = {
            "report.html": self.to_html(),
            "results.csv": defuse(self.results).to_csv(index=False),
            "scores.csv": defuse(self.scores).to_csv(index=False),
            "tables.md": self.to_markdown(),
            "tables.tex": self.to_latex(),
        }
        write_texts(folder, texts)
        return folder / "report.html"

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{html.escape(line)}</p>" for line in [self.heading, *self.notes])
        return self.table.rename_axis(None).to_html() + text


def benchmark(
    filters: Contenders | Contender = (),
    problems: Mapping[str, Problem] | None = None,
    *,
    only: Names = (),
    replicates: int = 8,
    seed: int = 0,
    effort: float = 0.5,
    runner: Runner | None = None,
) -> Benchmark:
    """Rank the default filter, the published ones and yours, on the suite and on your problems.

    Args:
        filters: to add, as a list or a dict by name: classes that follow `Filter`, "paper", or
            `FilterSettings`.
        problems: to add, by name. Each is (model, stream), which is run once, or a function that
            takes a NumPy generator and returns such a pair for each replicate.
        only: names of filters, of problems or of both. Naming any of a kind leaves out the
            built-in ones of that kind that are not named.
        effort: scales the particles or draws of a sampled reference.
        runner: give one with a `store`, and a later run costs only what is new in it.
    """
    if not isinstance(problems := problems or {}, Mapping) or set(map(type, problems)) - {str}:
        raise ValueError("problems must be a dict from name to problem")
    own = (
        {} if isinstance(filters, tuple | list | dict) and not filters else name_contenders(filters)
    )
    for name, each in own.items():
        if isinstance(each, Prior | Moments | xr.Dataset):
            raise ValueError(f"filter {name!r} must be one that can be run on any model and stream")
    known = [*ENTRANTS, *own, *SUITE, *problems]
    for name in set(only := listed(only)).difference(known):
        raise ValueError(f"there is no filter or problem {name!r}, only {', '.join(known)}")
    entrants = _chosen("filter", ENTRANTS, own, only)
    chosen: dict[str, Problem] = _chosen("problem", SUITE, problems, only)
    options = count_at_least("replicates", replicates, 1), count_at_least("seed", seed, 0)
    effort = number_within("effort", effort, 0)
    scores, references = run_trials(entrants, chosen, *options, effort, runner or Runner())

    sources = [f"{len(chosen) - len(problems)} of the suite {SUITE_NAME}", f"{len(problems)} own"]
    heading = (
        f"Problems: {' and '.join(each for each in sources if not each.startswith('0'))}. "
        f"Replicates: {references['replicate'].max() + 1}. Seed: {seed}"
    )
    about = {name: "Your own" if name in problems else SUITE[name].about for name in chosen}
    compiled = {name: is_compiled(each) for name, each in entrants.items()}
    return Benchmark(heading, scores, references, about, compiled)


def _chosen[T](
    kind: str, built_in: Mapping[str, T], own: Mapping[str, T], only: Iterable[str]
) -> dict[str, T]:
    named = set(only).intersection([*built_in, *own])
    kept = {name: each for name, each in built_in.items() if name in named or not named}
    for name in kept.keys() & own.keys():
        if own[name] is not kept[name]:
            raise ValueError(
                f"the benchmark already has a {kind} {name!r}; give yours another name"
            )
    return kept | dict(own)
