"""The published filters. Each follows the `Filter` protocol, and needs no compiling."""

from marblr.inference.logistic.published.adf import ADF
from marblr.inference.logistic.published.ekf import EKF
from marblr.inference.logistic.published.forgetting import AdaptiveForgetting
from marblr.inference.logistic.published.jaakkola_jordan import JaakkolaJordan
from marblr.inference.logistic.published.mean_field import MeanField
from marblr.inference.logistic.published.particle import ParticleFilter
from marblr.inference.logistic.published.printed import Printed
from marblr.inference.logistic.published.rvga import RVGA
from marblr.inference.logistic.published.weighted import WeightedLikelihood

__all__ = [
    "ADF",
    "EKF",
    "RVGA",
    "AdaptiveForgetting",
    "JaakkolaJordan",
    "MeanField",
    "ParticleFilter",
    "Printed",
    "WeightedLikelihood",
]
