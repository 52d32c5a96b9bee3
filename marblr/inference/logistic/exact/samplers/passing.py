"""How the moves deal with passing effects.

Under the Gaussian terms, an effect is its mean given θ plus a residual that is independent of
everything else. A move of the levels keeps the residuals, so it is accepted about as often as if
there were no effects. The residuals are renewed batch by batch.
"""

from marblr.inference.logistic.exact.samplers.chainmodel import Chain, Freedom, choose
from marblr.inference.logistic.exact.samplers.target import (
    Path,
    Target,
    batches_fit,
    batches_term,
    copy_effects,
    segment_end,
    segment_of,
)
from marblr.inference.logistic.exact.samplers.terms import draw_jump, term_parts
from marblr.support.arrays import Floats, Rng
from marblr.support.compiled import subroutine
from marblr.support.smallmatrix import dot, multiply

# The share of proposals that come from the prior, whose tails are heavy enough for any batch.
_FROM_PRIOR = 0.25


@subroutine
def follow_levels(
    target: Target, path: Path, count: int, new: Path, m: int, scratch: Floats, rng: Rng
) -> None:
    """Give the m segments of `new` the effects that go with their levels and kinds."""
    d, gap, pull = new.level.shape[1], scratch[0, 0], scratch[1, 0]
    for k in range(m):
        for t in range(new.start[k], new.start[k + 1]):
            kind, effect, level = new.passing[t], new.effect[t], new.level[k]
            root = target.passing.root[kind]
            if kind and kind != path.passing[t]:
                draw_jump(target.blurred[0, t], root, level, 1.0, effect, scratch, rng)
                continue
            # The mean of the effect is RR'(h − Jθ), in the blurred term.
            old = path.level[segment_of(path, count, t)] if kind else level
            for j in range(d):
                gap[j], effect[j] = old[j] - level[j], path.effect[t, j] if kind else 0.0
            if kind:
                multiply(target.blurred[kind, t], gap, pull, d)
                for i in range(d):
                    along = dot(root[:, i], pull, d)
                    for j in range(d):
                        effect[j] += root[j, i] * along


@subroutine
def renew_effects(
    target: Target,
    free: Freedom,
    path: Path,
    count: int,
    new: Path,
    chain: Chain,
    scratch: Floats,
    rng: Rng,
) -> None:
    """Offer the last batch, and a share of the others from `free.first` on, a new effect given θ.
    After `free.last` it is of the same kind."""
    passing, flat, first = target.passing, chain.scratch[0], free.first
    for entry in range(flat.size):
        flat.flat[entry] = 0.0
    for i in range(segment_of(path, count, first), count):
        level = path.level[i]
        for t in range(max(path.start[i], first), segment_end(target, path, count, i)):
            if rng.random() > free.passing_share and t < len(target.bounds) - 2:
                continue
            guided = rng.random() > _FROM_PRIOR
            for p in range(len(passing.root)):
                linear, quadratic = term_parts(target.blurred[p, t], level)
                chain.score[p] = passing.log_chance[p]
                chain.score[p] += target.log_scale[p, t] + linear - quadratic / 2 if guided else 0.0
            kind = path.passing[t] if t > free.last else choose(chain.score, len(passing.root), rng)
            if kind == 0 == path.passing[t]:
                continue
            new.passing[t], term = kind, target.blurred[0, t] if guided else flat
            draw_jump(term, passing.root[kind], level, 1.0, new.effect[t], chain.scratch[2:], rng)
            gain = expected = 0.0
            for effect, sign in ((new.effect, 1.0), (path.effect, -1.0)):
                gain += sign * batches_fit(target, t, t + 1, level, effect, scratch)
                expected += sign * batches_term(target.terms, t, t + 1, level, effect, scratch)
            if gain - (expected if guided else 0.0) > -rng.standard_exponential():
                copy_effects(new, path, t, t + 1)
                path.fit[i] += gain
