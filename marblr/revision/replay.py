"""Takes a reviser through a table's rows, as if they were arriving."""

from typing import NamedTuple

import numpy as np

from marblr.revision.averaging import RISK
from marblr.revision.bank import Bank
from marblr.revision.schedule import Schedule
from marblr.revision.single import Single
from marblr.support.arrays import Floats, Ints
from marblr.support.progress import progress_bar

_MOST_SNAPSHOTS = 200


class Trace(NamedTuple):
    """The reviser just after each of some batches, which are spread over the stream."""

    batch: Ints
    mean: Floats  # (snapshot, coef)
    sd: Floats
    locked_weight: Floats


def replay(
    learner: Single | Bank,
    features: Floats,
    outcomes: Floats,
    extras: Floats,
    schedule: Schedule,
    progress: bool,
) -> tuple[Floats, Trace]:
    """Each row's risk, in the input's order. `extras` is (row, 2), of weights and offsets."""
    n_batches, clock = len(schedule.labels), schedule.clock.tolist()
    to_predict, predict_at = _group(schedule.predicted_in, n_batches, [])
    # A fixed order within each update, so that the file's own order cannot matter.
    keys = [*extras.T, outcomes, features[:, 2:].sum(axis=1), features[:, 1]]
    to_learn, learn_at = _group(schedule.learned_after, n_batches, keys)

    forecasts = np.empty(
        (len(features), learner.forecast(features[:1].copy(), 1, extras[:1].copy()).shape[1])
    )
    watched = np.unique(np.linspace(0, n_batches - 1, _MOST_SNAPSHOTS).round().astype(np.int64))
    snapshots: list[tuple[Floats, Floats, float]] = []
    last_update = clock[0]
    with progress_bar(n_batches, "revising", show=progress) as bar:
        for t, now in enumerate(clock):
            rows = to_predict[predict_at[t] : predict_at[t + 1]]
            forecasts[rows] = learner.forecast(
                features.take(rows, 0), now - last_update, extras.take(rows, 0)
            )
            rows = to_learn[learn_at[t] : learn_at[t + 1]]
            if len(rows):
                given = forecasts.take(rows, 0)
                learner.update(
                    features.take(rows, 0),
                    outcomes[rows],
                    given,
                    now - last_update,
                    extras.take(rows, 0),
                )
                last_update = now
            if t == watched[len(snapshots)]:
                mean, cov = learner.moments()
                locked = learner.weights[0] if isinstance(learner, Bank) else 0.0
                snapshots.append((mean, np.sqrt(np.diag(cov)), locked))
            bar.update()
    trace = Trace(watched, *map(np.array, zip(*snapshots, strict=True)))
    return forecasts[:, RISK].copy(), trace


def _group(batch: Ints, n_batches: int, keys: list[Floats]) -> tuple[Ints, Ints]:
    """Row numbers by batch, and where each batch starts among them."""
    order = np.lexsort([*keys, batch])
    return order, np.searchsorted(batch[order], np.arange(n_batches + 1))
