"""Exact draws from a chain of Gaussian terms that is linked by possible shifts.

Node k carries a term. Between nodes k − 1 and k the level either stays or takes a N(0, δ²I)
step. The first and last terms include whatever lies beyond the ends of the chain.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.samplers.terms import add_terms, diffuse, log_integral
from marblr.support.arrays import Floats, Ints, Rng
from marblr.support.compiled import kernel, subroutine
from marblr.support.smallmatrix import back_substitute, factorise, forward_substitute


class Chain(NamedTuple):
    time: Ints  # (node + 1,): the first batch of each node, then the end of the last
    shift: Ints  # (node,)
    term: Floats  # (node, d + 1, d)
    message: Floats  # (node, d + 1, d), scratch
    scratch: Floats  # (3, d + 1, d)


@kernel
def new_chain(term: Floats, shift: Ints) -> Chain:
    """A chain with a node for each batch. It holds these very arrays."""
    scratch = np.empty((3, term.shape[1], term.shape[2]))
    return Chain(np.arange(len(term) + 1), shift, term, np.empty_like(term), scratch)


@subroutine
def draw_shifts(
    chain: Chain,
    n: int,
    last_free: int,
    prior_log_odds: float,
    delta2: float,
    rng: Rng,
) -> None:
    """Redraw each shift up to batch `last_free` in turn, with all levels integrated out.

    This is Gerlach, Carter and Kohn (2000): one pass gathers what lies ahead of each node, and
    the next draws as it goes. The direction is random, which makes the sweep reversible.
    """
    first, way = (0, 1) if rng.random() < 0.5 else (n - 1, -1)
    ahead, behind, moved, scratch = (
        chain.message,
        chain.scratch[0],
        chain.scratch[1],
        chain.scratch[2],
    )
    last = first + way * (n - 1)
    add_terms(chain.term[last], chain.term[last], ahead[last], 0.0)
    for k in range(last - way, first, -way):
        beyond = ahead[k + way]
        if chain.shift[max(k, k + way)]:
            diffuse(beyond, delta2, moved, scratch)
            beyond = moved
        add_terms(chain.term[k], beyond, ahead[k])

    add_terms(chain.term[first], chain.term[first], behind, 0.0)
    for k in range(first + way, last + way, way):
        link = max(k, k - way)
        evidence = diffuse(behind, delta2, moved, scratch)
        if chain.time[link] <= last_free:
            evidence += log_integral(moved, ahead[k], scratch)
            evidence -= log_integral(behind, ahead[k], scratch)
            chain.shift[link] = rng.logistic() < prior_log_odds + evidence
        add_terms(chain.term[k], moved if chain.shift[link] else behind, behind)


@subroutine
def draw_levels(
    chain: Chain, n: int, delta2: float, noise: float, levels: Floats, rng: Rng
) -> None:
    """Draw the levels of a chain that shifts at every link; with no `noise`, give their mean."""
    d, behind, term = levels.shape[1], chain.message, chain.scratch[0]
    add_terms(chain.term[0], chain.term[0], behind[0], 0.0)
    for k in range(1, n):
        diffuse(behind[k - 1], delta2, term, chain.scratch[1])
        add_terms(chain.term[k], term, behind[k])
    for k in range(n - 1, -1, -1):
        term, level = behind[k], levels[k]
        for j in range(d):
            level[j] = term[d, j]
            if k < n - 1:
                level[j] += levels[k + 1, j] / delta2
                term[j, j] += 1 / delta2
        factorise(term, d)
        forward_substitute(term, level, d)
        for j in range(d if noise else 0):
            level[j] += noise * math.sqrt(term[j, j]) * rng.standard_normal()
        back_substitute(term, level, d)
