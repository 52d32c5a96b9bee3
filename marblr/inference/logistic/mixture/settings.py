"""The five ways in which the printed filter departs from exact inference, as settings."""

from dataclasses import dataclass, replace

from marblr.support.arrays import count_at_least, number_within

MAX_COMPONENTS, MAX_SKEW_D = 256, 12


@dataclass(frozen=True)
class FilterSettings:
    """One Gaussian-mixture filter. The defaults are `method="mixture"`.

    Attributes:
        additive_shift: a shift adds δ²Σ_init to the covariance, as the model (9) says.
            Otherwise it multiplies the covariance by 1 + δ², as the printed (1) does.
        converge: run Newton's method to the mode. Otherwise take the one step of (2).
        correct_skew: move from the mode to the mean, by expectation propagation. Needs
            `converge`.
        keep_spread: merge by full moment matching. Otherwise omit the spread between the
            means, as (6) does.
        components: keep up to this many Gaussians. Those that are much alike are merged anyway.
            None keeps the printed two, one for each value of the last shift indicator.
        max_skew_d: up to this d, `correct_skew` also carries each component's skew forward.
        keep_rows: whether `correct_skew` also keeps recent rows, and goes back over them.
    """

    additive_shift: bool = True
    converge: bool = True
    correct_skew: bool = True
    keep_spread: bool = True
    components: int | None = 64
    max_skew_d: int = 8
    keep_rows: bool = True

    def __post_init__(self) -> None:
        if self.correct_skew and not self.converge:
            raise ValueError("correct_skew starts from the mode, so it needs converge=True")
        number_within("max_skew_d", self.max_skew_d, 0, MAX_SKEW_D)
        if self.components is not None:
            count_at_least("components", self.components, 1)
            if self.components > MAX_COMPONENTS:
                raise ValueError(f"components may be at most {MAX_COMPONENTS}")

    @property
    def is_printed(self) -> bool:
        """Whether it has the paper's transition or its two components, which need its model."""
        return self.components is None or not self.additive_shift


MIXTURE = FilterSettings()
PAPER = FilterSettings(False, False, False, False, None)
NAMED = {"mixture": MIXTURE, "paper": PAPER}

# Each departure, and the setting that removes it, in the order of removal.
DEPARTURES = {
    "another transition": "additive_shift",
    "one Newton step": "converge",
    "the mode for the mean": "correct_skew",
    "no spread between means": "keep_spread",
    "two components": "components",
}


def settings_for(method: str | FilterSettings) -> FilterSettings:
    if isinstance(method, FilterSettings):
        return method
    if method not in NAMED:
        raise ValueError(f"method must be 'mixture', 'paper' or FilterSettings, but is {method!r}")
    return NAMED[method]


def from_paper_to_mixture() -> dict[str, FilterSettings]:
    """For each departure, the filter that is left once it and all before it are removed."""
    settings, steps = PAPER, {}
    for departure, field in DEPARTURES.items():
        steps[departure] = settings = replace(settings, **{field: getattr(MIXTURE, field)})
    return steps
