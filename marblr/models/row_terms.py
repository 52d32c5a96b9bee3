"""The likelihood of `likelihood.py` with its derivatives, for compiled code."""

from marblr.models.likelihood import robust_fit
from marblr.support.compiled import inner_kernel, plain_or_compiled
from marblr.support.fastmath import exp, log

plain_or_compiled(robust_fit)


@inner_kernel
def row_terms(margin: float, beta: float) -> tuple[float, float, float]:
    """ℓ, its slope in the margin, and minus its expected curvature, which is positive."""
    odds = exp(-abs(margin))
    likelier = 1 / (1 + odds)
    hit, miss = (odds * likelier, likelier) if margin < 0 else (likelier, odds * likelier)
    fit, slope = (margin if margin < 0 else 0.0) - log(1 + odds), miss
    if beta:
        hit_power, miss_power = exp(beta * fit), exp(beta * (fit - margin))
        fit = robust_fit(hit, miss, hit_power, miss_power, beta)
        slope *= miss * hit_power + hit * miss_power
    return fit, slope, hit * slope
