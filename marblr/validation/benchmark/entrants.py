"""The filters that every benchmark has."""

from marblr.inference.logistic.mixture.settings import FilterSettings
from marblr.inference.logistic.published import (
    adf,
    ekf,
    forgetting,
    jaakkola_jordan,
    mean_field,
    particle,
    printed,
    rvga,
    weighted,
)
from marblr.models.logistic import DynamicLogistic, MarBLR
from marblr.validation.comparison.contenders import Contender, name_contenders

DEFAULT = "mixture"


class Printed(printed.Printed):
    """Under the nearest MarBLR: one kind of shift of the same mean size, and nothing else."""

    def __init__(self, model: DynamicLogistic) -> None:
        size = (model.shifts.variance.diagonal() / model.sigma_init.diagonal()).mean()
        delta2 = size / model.alpha if model.alpha else 0.0
        super().__init__(MarBLR(model.theta_init, model.sigma_init, model.alpha, delta2))


ENTRANTS = name_contenders(
    [
        DEFAULT,
        Printed,
        ekf.EKF,
        adf.ADF,
        rvga.RVGA,
        jaakkola_jordan.JaakkolaJordan,
        forgetting.AdaptiveForgetting,
        weighted.WeightedLikelihood,
        mean_field.MeanField,
        particle.ParticleFilter,
    ]
)


def is_compiled(contender: Contender) -> bool | None:
    """None where a user's class has no attribute `compiled`."""
    if isinstance(contender, str | FilterSettings):
        return True
    stated = getattr(getattr(contender, "func", contender), "compiled", None)
    return stated if isinstance(stated, bool) else None
