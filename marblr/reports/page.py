"""One self-contained HTML page: findings in plain words, then sections of figures and tables."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from marblr.validation.comparison.verdicts import Status, Verdict

type Tone = Literal["good", "bad", "unsure", "neutral"]
type Block = str | Figure | pd.DataFrame

_VERDICTS: dict[Status, tuple[str, Tone]] = {
    "agrees": ("agrees with the exact posterior:", "good"),
    "differs": ("differs from the exact posterior:", "bad"),
    "inconclusive": ("has an inconclusive result:", "unsure"),
    "failed": ("failed, with", "bad"),
}


@dataclass(frozen=True)
class Finding:
    """A conclusion that leads the page."""

    text: str
    tone: Tone = "neutral"


def verdict_finding(subject: str, verdict: Verdict) -> Finding:
    wording, tone = _VERDICTS[verdict.status]
    return Finding(f"{subject} {wording} {verdict.reason}.", tone)


@dataclass(frozen=True)
class Section:
    """A heading, then paragraphs, figures and tables in the order given. All text is escaped."""

    title: str
    blocks: Sequence[Block]


def render_page(
    title: str, subtitle: str, findings: Sequence[Finding], sections: Sequence[Section]
) -> str:
    """The page's HTML. A table's index is not shown, and its missing cells read "undefined"."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests["figure"] = lambda block: isinstance(block, Figure)
    environment.filters.update(png=_png, cell=_cell)
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(title=title, subtitle=subtitle, findings=findings, sections=sections)


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()


def _cell(value: object) -> str:
    if value is None or value != value:
        return "undefined"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
