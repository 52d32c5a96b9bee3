"""Admissions in time order, and a simulated stand-in for the private COPD records.

Only the margins of the simulated cohort come from Feng et al. (2022, appendix Table 2): the number
of rows and events, the mean and SD of age, and the count of each binary predictor. How predictors
go together, their effects and the drift are invented here, and were fitted to nothing.
"""

from dataclasses import dataclass

import numpy as np

from marblr.support.arrays import Floats, Rng, Seed, count_at_least

ADMISSIONS, EVENTS = 108_000, 2_756
REVISION_COVARIATES = ("age", "history_copd", "history_smoking")
_AGE_MEAN, _AGE_SD, _YOUNGEST, _OLDEST = 60.31, 18.60, 18, 105

# The published count, then the invented correlation with lung disease and log odds ratio.
_PREDICTORS = {
    "history_asthma": (741, 0.4, 0.2),
    "history_bronchitis": (5855, 0.5, 0.3),
    "history_copd": (14950, 0.8, 2.0),
    "history_smoking": (42651, 0.5, 0.8),
    "history_pulmonary_function_test": (2844, 0.5, 0.2),
    "history_intubation": (2420, 0.3, 0.1),
    "history_spirometry": (1091, 0.5, 0.2),
    "history_bilevel_airway_pressure": (710, 0.5, 0.4),
    "history_acute_coronary_syndrome": (11008, 0.2, 0.0),
    "history_pneumonia": (15386, 0.4, 0.2),
    "history_steroids": (23249, 0.4, 0.2),
    "history_antihypertensives": (7740, 0.1, 0.0),
    "history_short_acting_bronchodilator": (13088, 0.7, 0.5),
    "history_antihistamine": (17768, 0.1, -0.1),
    "history_respiratory_clearance": (2791, 0.4, 0.1),
    "history_upper_respiratory_infection": (1242, 0.2, 0.0),
    "history_antiarrhythmic": (7650, 0.1, 0.0),
    "history_inhaled_bronchodilator": (122, 0.6, 0.3),
    "history_inhaled_corticosteroid": (78, 0.6, 0.3),
    "history_long_acting_bronchodilator": (91, 0.6, 0.3),
    "history_combined_bronchodilators": (8, 0.6, 0.3),
    "visit_pneumonia": (3503, 0.3, 0.3),
    "visit_short_acting_bronchodilator": (5982, 0.6, 1.5),
    "visit_steroids": (4518, 0.5, 1.2),
    "visit_antihypertensives": (694, 0.1, 0.0),
    "visit_acute_coronary_syndrome": (2386, 0.1, -0.2),
    "visit_antiarrhythmic": (1665, 0.1, 0.0),
    "visit_antihistamine": (2624, 0.1, -0.2),
    "visit_inhaled_corticosteroid": (146, 0.6, 0.4),
    "visit_inhaled_bronchodilator": (304, 0.6, 0.4),
    "visit_long_acting_bronchodilator": (420, 0.6, 0.4),
    "visit_asthma": (142, 0.4, 0.0),
    "visit_upper_respiratory_infection": (238, 0.2, 0.2),
    "visit_respiratory_clearance": (131, 0.4, 0.2),
    "visit_combined_bronchodilators": (3, 0.6, 0.4),
}


@dataclass(frozen=True)
class Cohort:
    """Rows in time order.

    Attributes:
        time: (row,) in any unit.
        predictors: (row, predictor), which the trees see, with their `names`.
        covariates: the names of the predictors that the logistic revision sees too.
        source: where the rows came from, in words.
    """

    time: Floats
    predictors: Floats
    outcomes: Floats
    names: tuple[str, ...]
    covariates: tuple[str, ...]
    source: str
    simulated: bool = False


def simulate_copd_cohort(rows: int = ADMISSIONS, seed: Seed = None) -> Cohort:
    """A cohort with the published margins, in which the effects and the base rate drift."""
    rng = np.random.default_rng(seed)
    time = np.linspace(0, 1, count_at_least("rows", rows, 1))
    counts, correlation, effect = np.array(list(_PREDICTORS.values())).T

    def top(scores: Floats, count: float) -> Floats:
        return (scores > np.quantile(scores, 1 - count / ADMISSIONS)).astype(np.float64)

    age = _draw_ages(rows, rng)
    lung_disease = 0.3 * (age - _AGE_MEAN) / _AGE_SD + np.sqrt(1 - 0.3**2) * rng.normal(size=rows)
    latent = np.outer(correlation, lung_disease)
    latent += np.sqrt(1 - correlation**2)[:, None] * rng.normal(size=latent.shape)
    flags = np.column_stack([top(*pair) for pair in zip(latent, counts, strict=True)])

    # Over the years, the history comes to matter less and the current visit more.
    trend = np.array([0.3 if name.startswith("visit") else -0.3 for name in _PREDICTORS])
    logits = 0.02 * age + flags @ effect + time * (flags @ (trend * effect))
    logits -= 0.5 * (time > 0.9)  # and a late, sudden change in who is admitted
    outcomes = top(logits + rng.logistic(size=rows), EVENTS)
    names, source = ("age", *_PREDICTORS), "a simulated cohort"
    predictors = np.column_stack([age, flags])
    return Cohort(time, predictors, outcomes, names, REVISION_COVARIATES, source, simulated=True)


def _draw_ages(rows: int, rng: Rng) -> Floats:
    """Whole years, from the beta distribution with the published mean and SD."""
    span = _OLDEST - _YOUNGEST
    mean = (_AGE_MEAN - _YOUNGEST) / span
    size = mean * (1 - mean) / (_AGE_SD / span) ** 2 - 1
    return np.rint(_YOUNGEST + span * rng.beta(mean * size, (1 - mean) * size, rows))
