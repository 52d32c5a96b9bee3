"""The revisers that the paper compares BLR and MarBLR with. Each is a `Learner`."""

import numpy as np
from scipy.special import expit

from marblr.support.arrays import Floats
from marblr.validation.fitting import maximum_likelihood


class Locked:
    """Keeps its coefficients for ever."""

    def __init__(self, theta: Floats) -> None:
        self._theta = theta

    @property
    def mean(self) -> Floats:
        return self._theta

    def predict(self, features: Floats) -> Floats:
        risk: Floats = expit(features @ self.mean)
        return risk

    def update(self, features: Floats, outcomes: Floats) -> None:
        pass


class Adam(Locked):
    """One step a batch on the summed log loss, with the authors' settings."""

    def __init__(self, theta: Floats) -> None:
        super().__init__(theta)
        self._steps = 0
        self._first = np.zeros_like(theta)
        self._second = np.full_like(theta, 0.001)  # the authors' start; Adam's own is 0

    def update(self, features: Floats, outcomes: Floats) -> None:
        gradient = (self.predict(features) - outcomes) @ features
        self._steps += 1
        self._first = 0.9 * self._first + 0.1 * gradient
        self._second = 0.999 * self._second + 0.001 * gradient**2
        size = np.sqrt(self._second / (1 - 0.999**self._steps)) + 1e-8
        self._theta = self._theta - 0.01 * self._first / (1 - 0.9**self._steps) / size


class CumulativeFit(Locked):
    """Unpenalised logistic regression on the recalibration rows and all rows since.

    It refits when next asked, once `every` new rows have come. If there is no finite fit, it keeps
    the coefficients that it has.
    """

    def __init__(self, theta: Floats, features: Floats, outcomes: Floats, every: int = 1) -> None:
        super().__init__(theta)
        self._features, self._outcomes = [features], [outcomes]
        self._every, self._unfitted = every, 0

    @property
    def mean(self) -> Floats:
        if self._unfitted >= self._every:
            self._features[:] = [np.vstack(self._features)]
            self._outcomes[:] = [np.hstack(self._outcomes)]
            fit = maximum_likelihood(self._features[0], self._outcomes[0], self._theta)
            self._theta, self._unfitted = self._theta if fit is None else fit, 0
        return self._theta

    def update(self, features: Floats, outcomes: Floats) -> None:
        self._features.append(features)
        self._outcomes.append(outcomes)
        self._unfitted += len(outcomes)


class Hindsight(Locked):
    """Follows a path of coefficients (batch, coef) that was fitted knowing the outcomes."""

    def __init__(self, path: Floats) -> None:
        super().__init__(path[0])
        self._ahead = iter(path[1:])

    def update(self, features: Floats, outcomes: Floats) -> None:
        self._theta = next(self._ahead, self._theta)
