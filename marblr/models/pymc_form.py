"""`DynamicLogistic` in PyMC. It is non-centred: every batch has a standard normal increment, which
counts only where its indicator is on."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from marblr.models.effects import Effects
from marblr.models.likelihood import robust_fit
from marblr.models.stream import Stream
from marblr.support.arrays import Floats

if TYPE_CHECKING:
    import pymc

# The settings for each list of effects: the chance of any, their sizes, and their shares.
_SETTINGS = {
    "shift": ("alpha", "delta2", "shift_shares"),
    "passing": ("passing_chance", "passing_size", "passing_shares"),
}


class PymcForm(NamedTuple):
    theta_init: Floats
    sigma_init: Floats
    shifts: Effects
    passing: Effects
    beta: float
    by_batch: bool  # whether `theta` has a batch axis

    @property
    def effects(self) -> dict[str, Effects]:
        """Those that the model has, by the name of their indicator."""
        both = {"shift": self.shifts, "passing": self.passing}
        return {name: effects for name, effects in both.items() if effects}

    @property
    def settings(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        """The dimensions and value of each. A size that was given as a matrix is 1 times that."""
        found: dict[str, tuple[tuple[str, ...], Any]] = {
            "theta_init": (("coef",), self.theta_init),
            "sigma_init": (("coef", "coef2"), self.sigma_init),
        }
        for name, effects in self.effects.items():
            chance, size, shares = _SETTINGS[name]
            multiples = np.array([1.0 if np.ndim(each) else each for each in effects.sizes])
            found |= {chance: ((), effects.total), size: ((), multiples[0])}
            if len(effects) > 1:
                kinds = (f"{name}_kinds",)
                found |= {size: (kinds, multiples), shares: (kinds, effects.shares)}
        return found | ({"beta": ((), self.beta)} if self.beta else {})

    def build(self, stream: Stream, likelihood: bool, given: Mapping[str, Any]) -> "pymc.Model":
        import pymc as pm

        if unknown := sorted(given.keys() - self.settings.keys()):
            raise ValueError(
                f"this model has no setting {unknown[0]}; it has {', '.join(self.settings)}"
            )
        names = stream.coef_names
        coords = {
            "coef": names,
            "coef2": names,
            "batch": stream.labels,
            "row": range(stream.n_rows),
        }
        with pm.Model(coords=coords) as model:
            for name, (dims, value) in self.settings.items():
                value = given.get(name, value)
                if getattr(value, "owner", None):
                    model.register_rv(value, name, dims=dims)
                else:
                    pm.Data(name, np.asarray(value, np.float64), dims=dims)
            phi = self._coefficients(model, stream.n_batches)
            by_row = phi if phi.ndim == 1 else phi[stream.batch_index]
            # Named, but not a Deterministic, which would be stored for every draw.
            logit = stream.offset + (stream.features * by_row).sum(axis=1)
            logit.name = "logit"
            model.add_named_variable(logit, dims="row")
            if likelihood:
                _observe(stream, logit, model["beta"] if self.beta else None)
        return model

    def _coefficients(self, model: "pymc.Model", n_batches: int) -> Any:
        """Define `theta`, and return it with any passing effects added."""
        import pymc as pm
        import pytensor.tensor as pt

        scale, by_batch = pt.linalg.cholesky(model["sigma_init"]), ("batch", "coef")
        increment = pm.Normal("increment", dims=by_batch if self.shifts else "coef")
        theta = model["theta_init"] + scale @ (increment[0] if self.shifts else increment)
        if self.shifts:
            later = np.arange(n_batches) > 0
            theta += self._effects(model, "shift", later, scale, increment).cumsum(axis=0)
        elif self.by_batch:
            theta += np.zeros((n_batches, 1))
        theta = pm.Deterministic("theta", theta, dims=by_batch if self.by_batch else "coef")
        if not self.passing:
            return theta
        increment = pm.Normal("passing_increment", dims=by_batch)
        effect = self._effects(model, "passing", np.ones(n_batches), scale, increment)
        return theta + pm.Deterministic("effect", effect, dims=by_batch)

    def _effects(
        self, model: "pymc.Model", name: str, possible: Any, scale: Any, increment: Any
    ) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        effects, (chance, size, shares) = self.effects[name], _SETTINGS[name]
        fired = pm.Bernoulli(name, p=model[chance] * possible, dims="batch")
        kind = pm.Categorical(f"{name}_kind", model[shares], dims="batch") if effects[1:] else 0
        total = 0
        for k, (given, root) in enumerate(zip(effects.sizes, effects.root[1:], strict=True)):
            factor = fired * pt.eq(kind, k) * pt.sqrt(pt.atleast_1d(model[size])[k])
            total += factor[:, None] * (increment @ (root if np.ndim(given) else scale).T)
        return total


def _observe(stream: Stream, logit: Any, beta: Any) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    seen = {"observed": stream.outcomes.astype(np.int64), "dims": "row"}
    if beta is None and not stream.has_weights:
        if stream.has_counts:
            pm.Binomial("outcome", stream.trials, logit_p=logit, **seen)
        else:
            pm.Bernoulli("outcome", logit_p=logit, **seen)
        return

    def fit(margin: Any, beta: Any = None) -> Any:
        logs = -pt.softplus(-margin), -pt.softplus(margin)
        if beta is None:
            return logs[0]
        hit, miss, hit_power, miss_power = (pt.exp(k * each) for k in (1, beta) for each in logs)
        return robust_fit(hit, miss, hit_power, miss_power, beta)

    def logp(events: Any, x: Any, *beta: Any) -> Any:
        return stream.weights * (events * fit(x, *beta) + (stream.trials - events) * fit(-x, *beta))

    def dist(x: Any, *beta_and_size: Any) -> Any:
        return pm.Binomial.dist(stream.trials, logit_p=x, size=beta_and_size[-1])

    parameters = [logit] if beta is None else [logit, beta]
    pm.CustomDist("outcome", *parameters, logp=logp, dist=dist, **seen)
