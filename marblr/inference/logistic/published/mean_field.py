"""A mean-field filter, which keeps a mean and a variance for each coefficient and no covariances:

    q(θ) = Π_j N(θ_j; m'_j, Σ'_jj)

where m' and Σ' are those of assumed-density filtering over the batch. This projection keeps the
marginals. The variational one, with variances 1 / (Σ'⁻¹)_jj, does about as well, and much worse
under a wide prior. The transition is as in `one_gaussian.py`.

Boyen and Koller (1998), Tractable inference for complex stochastic processes, UAI. Graepel,
Quiñonero Candela, Borchert and Herbrich (2010), Web-scale Bayesian click-through rate prediction,
ICML.
"""

from typing import Any

import numpy as np

from marblr.inference.logistic.published.adf import ADF


class MeanField(ADF):
    def update(self, *batch: Any, **options: Any) -> float:
        log_evidence = super().update(*batch, **options)
        self.cov = np.diag(np.diag(self.cov))
        return log_evidence
