"""A safeguarded natural-gradient step for each run's normal-inverse-gamma fit.

In natural parameters, a step of length ρ is  fit ← (1 − ρ) fit + ρ target. Outliers contribute
negative precision, so the target need not be a distribution, and a step may have to be shortened.
"""

from marblr.inference.changepoint.recursion.conjugate import Runs, assign, fill
from marblr.inference.changepoint.recursion.state import Scratch
from marblr.support.arrays import Floats
from marblr.support.compiled import inner_kernel, subroutine

_HALVINGS = 8


@subroutine
def step_to_target(runs: Runs, work: Scratch) -> None:
    """Move each fit towards the target, by the longest of 1, ½, ¼, ... that is safe."""
    n, q, fit, trial = runs.live, runs.q, runs.fit, work.trial
    length, safe = work.temp[1], work.temp[2]
    for c in range(runs.blocks * q):
        for i in range(q):
            assign(fit.cov[c, i], work.precision[c, i], n)
    _invert(runs, work.precision, safe, work)
    fill(length, n, 1.0)
    for _ in range(_HALVINGS):
        _try_step(runs, length, safe, work)
        refused = 0
        for r in range(n):
            refused += safe[r] == 0
            length[r] *= 1.0 if safe[r] else 0.5
        if refused == 0:
            break
    for c in range(runs.blocks * q):
        _accept(trial.mean[c], fit.mean[c], safe, n)
        for i in range(q):
            _accept(trial.cov[c, i], fit.cov[c, i], safe, n)
    _accept(trial.a, fit.a, safe, n)
    _accept(trial.b, fit.b, safe, n)


@subroutine
def _try_step(runs: Runs, length: Floats, safe: Floats, work: Scratch) -> None:
    """A step is safe if V stays positive definite, no variance doubles, and a and b keep close."""
    n, q, fit, target, trial = runs.live, runs.q, runs.fit, work.target, work.trial
    for c in range(runs.blocks * q):
        for i in range(q):
            goal = target.precision[c - c % q + max(c % q, i), min(c % q, i)]
            for r in range(n):
                now = work.precision[c, i, r]
                trial.cov[c, i, r] = now + length[r] * (goal[r] - now)
    fill(safe, n, 1.0)
    _invert(runs, trial.cov, safe, work)
    for r in range(n):
        trial.a[r] = fit.a[r] + length[r] * (target.a[r] - fit.a[r])
        trial.b[r] = fit.b[r] + length[r] * (target.b[r] - fit.b[r])
    move = work.temp[0]
    for c in range(runs.blocks * q):
        first = c - c % q
        fill(move, n, 0.0)
        for i in range(q):
            for r in range(n):
                move[r] += length[r] * trial.cov[c, i, r] * target.pull[first + i, r]
        for r in range(n):
            trial.mean[c, r] = fit.mean[c, r] + move[r]
            trial.b[r] -= length[r] * target.pull[c, r] * move[r] / 2
        for r in range(n):
            safe[r] *= trial.cov[c, c - first, r] < 2 * fit.cov[c, c - first, r]
    for r in range(n):
        safe[r] *= _is_close(trial.a[r], fit.a[r]) & _is_close(trial.b[r], fit.b[r])


@inner_kernel
def _is_close(new: float, old: float) -> bool:
    return (new > old / 2) & (new < old * 2)


@inner_kernel
def _accept(source: Floats, target: Floats, safe: Floats, n: int) -> None:
    for r in range(n):
        target[r] = source[r] if safe[r] else target[r]


@subroutine
def _invert(runs: Runs, matrix: Floats, definite: Floats, work: Scratch) -> None:
    """Gauss-Jordan on each block, in place. `definite` is zeroed where a pivot is not positive."""
    n, q, multiple = runs.live, runs.q, work.temp[0]
    for c in range(runs.blocks * q):
        first, i = c - c % q, c % q
        for r in range(n):
            definite[r] *= matrix[c, i, r] > 0
            multiple[r] = 1 / matrix[c, i, r]
            matrix[c, i, r] = 1.0
        for column in range(q):
            for r in range(n):
                matrix[c, column, r] *= multiple[r]
        for row in range(first, first + q):
            if row == c:
                continue
            for r in range(n):
                multiple[r] = matrix[row, i, r]
                matrix[row, i, r] = 0.0
            for column in range(q):
                for r in range(n):
                    matrix[row, column, r] -= multiple[r] * matrix[c, column, r]
