import numba
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import log_expit

from marblr.inference.logistic.exact.samplers.polyagamma import draw_polya_gamma
from marblr.inference.logistic.mixture.logitnormal import CURVATURE, LOG_MASS, SLOPE, tilt
from marblr.support import fastmath


@numba.njit
def tilted(mean, variance, sign):
    lanes = np.zeros((8, 1))
    lanes[0], lanes[1], lanes[2] = mean, variance, sign
    tilt(lanes, 1)
    return lanes[LOG_MASS, 0], lanes[SLOPE, 0], lanes[CURVATURE, 0]


@numba.njit
def exp_and_log(values):
    return [fastmath.exp(x) for x in values], [fastmath.log(x) for x in values]


def test_exp_and_log_match_numpy():
    rng = np.random.default_rng(0)
    edges = [0, 1, -1e4, 1e4, np.inf, -np.inf, np.nan]
    values = np.r_[rng.uniform(-700, 700, 500), np.exp(rng.uniform(-700, 5, 500)), edges]
    exp, log = exp_and_log(values)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(exp, np.exp(values), rtol=2e-13)
        np.testing.assert_allclose(log, np.log(values), rtol=1e-14)


@pytest.mark.parametrize("variance", [1e-8, 0.049, 0.06, 1, 3.99, 4.01, 30, 1e4, 1e10])
def test_one_row_update_matches_quadrature(variance):
    sd = np.sqrt(variance)
    z = np.linspace(-30, 30, 600_001)
    for mean in [*(sd * np.array([-12, -3, 0.4, 3])), -6.0, 1.5]:
        log_density = stats.norm.logpdf(z) + log_expit(mean + sd * z)
        density = np.exp(log_density - log_density.max())
        mass, first, second = (integrate.trapezoid(density * z**k, z) for k in range(3))
        log_evidence, slope, curvature = tilted(mean, variance, 1.0)
        assert log_evidence == pytest.approx(np.log(mass) + log_density.max(), abs=2e-3)
        assert np.exp(log_evidence) == pytest.approx(mass * np.exp(log_density.max()), abs=2e-5)
        assert slope * sd == pytest.approx(first / mass, abs=3e-3)
        spread = second / mass - (first / mass) ** 2
        assert 1 - curvature * variance == pytest.approx(spread, abs=1e-2)
        assert tilted(-mean, variance, -1.0) == pytest.approx((log_evidence, -slope, curvature))


@pytest.mark.parametrize("z", [0, 2.5, 99, 200, -1000, 1e6])
@pytest.mark.parametrize("h", [1, 0.3, 2, 3, 7.5, 60, 1e6])
def test_polya_gamma_draws_have_the_exact_moments(h, z):
    n = 600_000 if (h, z) == (3, 2.5) else 30_000  # enough to see polyagamma's own bias there
    draws = draw_polya_gamma(np.full(n, float(h)), np.full(n, float(z)), np.random.default_rng(1))
    size, half = abs(z), np.tanh(abs(z) / 2)
    mean = half / (2 * size) if z else 1 / 4
    variance = (2 * half - size * (1 - half**2)) / (4 * size**3) if z else 1 / 24
    for values, expected in ((draws, h * mean), ((draws - h * mean) ** 2, h * variance)):
        assert abs(values.mean() - expected) < 4 * stats.sem(values)


def test_polya_gamma_survives_absurd_logits_and_refuses_nan():
    rng = np.random.default_rng(0)
    assert draw_polya_gamma(np.ones(1), np.array([1e200]), rng) * 1e200 == pytest.approx(
        0.5, rel=1e-4
    )
    for bad in (np.nan, np.inf):
        with pytest.raises(ValueError, match="not finite"):
            draw_polya_gamma(np.ones(2), np.array([0, bad]), rng)
