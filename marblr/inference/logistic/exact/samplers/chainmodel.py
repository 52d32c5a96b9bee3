"""Exact draws from a chain of Gaussian terms that is linked by possible shifts.

Node k is a run of batches at one level, and carries their terms with any passing effects
integrated out. Between nodes k − 1 and k the level stays, or takes a step of some kind.
"""

import math
from typing import NamedTuple

import numpy as np

from marblr.inference.logistic.exact.samplers.target import Target
from marblr.inference.logistic.exact.samplers.terms import (
    add_terms,
    diffuse,
    draw_gaussian,
    draw_jump,
    log_integral,
)
from marblr.models.effects import MAX_KINDS
from marblr.support.arrays import Floats, Ints, Rng
from marblr.support.compiled import inner_kernel, kernel, subroutine
from marblr.support.smallmatrix import copy_numbers, factorise

# In place of a kind of shift: none, and `draw_kinds` may not put one there.
TIED = -1


class Chain(NamedTuple):
    time: Ints  # (node + 1,): the first batch of each node, then the end of the last
    shift: Ints  # (node,): the kind of step into each, or TIED
    passing: Ints  # (batch,): each one's kind of passing effect, or empty
    term: Floats  # (node, d + 1, d)
    ends: Floats  # two terms: what lies beyond the chain, as it bears on its first and last nodes
    left: Floats  # what the nodes before k say of node k − 1. This and the rest are scratch
    right: Floats  # what the nodes after k say of node k
    scratch: Floats  # four terms
    score: Floats


class Freedom(NamedTuple):
    """What `draw_kinds` may change."""

    first: int  # shifts after this batch…
    last: int  # …up to and including this one, and passing effects up to it
    density: float  # the chance with which a batch with no shift was made a node
    passing_share: float  # the chance that a batch's passing effect is redrawn


@kernel
def new_chain(time: Ints, shift: Ints, passing: Ints, d: int) -> Chain:
    """A chain that holds these very arrays, and begins with the prior."""
    terms, ends = np.empty((3, len(shift) + 1, d + 1, d)), np.zeros((6, d + 1, d))
    for j in range(d):
        ends[0, j, j] = 1.0
    score = np.empty((1 + MAX_KINDS) ** 2)
    return Chain(time, shift, passing, terms[0], ends[:2], terms[1], terms[2], ends[2:], score)


@subroutine
def gather_terms(target: Target, chain: Chain, n: int) -> None:
    for k in range(n):
        first, stop, term = chain.time[k], chain.time[k + 1], chain.term[k]
        add_terms(target.terms[stop], target.terms[first], term, -1.0)
        for t in range(first, min(stop, len(chain.passing))):
            if chain.passing[t]:
                add_terms(term, target.blurred[0, t], term, -1.0)
                add_terms(term, target.blurred[chain.passing[t], t], term)


@subroutine
def draw_kinds(target: Target, chain: Chain, n: int, free: Freedom, rng: Rng) -> None:
    """Redraw each node's shift and passing effect together, with all levels integrated out.

    This is Gerlach, Carter and Kohn (2000): one pass gathers what lies ahead of each node, and
    the next draws as it goes. The direction is random, which makes the sweep reversible.
    """
    size, forwards, roots = chain.ends[0].size, rng.random() < 0.5, target.shifts.root
    copy_numbers(chain.ends[0], chain.left[0], size)
    copy_numbers(chain.ends[1], chain.right[n - 1], size)
    for step in range(n - 1):
        _pass_on(chain, roots, n - 1 - step if forwards else step, not forwards)
    for step in range(n):
        k = step if forwards else n - 1 - step
        _draw_node(target, chain, k, free, rng)
        if step < n - 1:
            _pass_on(chain, roots, k, forwards)


@inner_kernel
def _pass_on(chain: Chain, roots: Floats, k: int, forwards: bool) -> None:
    """Carry what is known through node k, to the node after it or the one before."""
    kind, scratch = max(chain.shift[k], 0) if k else 0, chain.scratch[2:]
    if forwards:
        known = chain.left[k + 1] if kind else chain.left[k]
        if kind:
            diffuse(chain.left[k], roots[kind], known, scratch)
        add_terms(known, chain.term[k], chain.left[k + 1])
    else:
        add_terms(chain.right[k], chain.term[k], chain.right[k - 1])
        if kind:
            diffuse(chain.right[k - 1], roots[kind], chain.right[k - 1], scratch)


@inner_kernel
def _draw_node(target: Target, chain: Chain, k: int, free: Freedom, rng: Rng) -> None:
    t, shifts, passing, score = chain.time[k], target.shifts, target.passing, chain.score
    may_shift = k > 0 and free.first < t <= free.last and chain.shift[k] != TIED
    may_pass = len(chain.passing) > 0 and t <= free.last and chain.time[k + 1] == t + 1
    # Only the joint move can tell a last batch's shift from its passing effect.
    may_pass = may_pass and (t == len(target.bounds) - 2 or rng.random() < free.passing_share)
    ways, effects = len(shifts.root) if may_shift else 1, len(passing.root) if may_pass else 1
    if ways * effects == 1:
        return
    own, scratch = chain.scratch[0], chain.scratch[2:]
    for way in range(ways):
        kind = way if may_shift else max(chain.shift[k], 0) if k else 0
        before, log_weight = chain.left[k], math.log(free.density)
        if kind:
            before = chain.scratch[1]
            log_weight = diffuse(chain.left[k], shifts.root[kind], before, scratch)
        log_weight += shifts.log_chance[kind] if may_shift else 0.0
        for p in range(effects):
            add_terms(target.blurred[p, t] if may_pass else chain.term[k], chain.right[k], own)
            score[way * effects + p] = log_weight + log_integral(before, own, own)
            if may_pass:
                score[way * effects + p] += passing.log_chance[p] + target.log_scale[p, t]
    way, p = divmod(choose(score, ways * effects, rng), effects)
    if may_shift:
        chain.shift[k] = way
    if may_pass:
        chain.passing[t] = p
        copy_numbers(target.blurred[p, t], chain.term[k], own.size)


@inner_kernel
def choose(log_weight: Floats, n: int, rng: Rng) -> int:
    """One of the first n, by the race of exponentials."""
    best, least = 0, math.inf
    for i in range(n):
        arrival = math.log(rng.standard_exponential()) - log_weight[i]
        best, least = (i, arrival) if arrival < least else (best, least)
    return best


@subroutine
def draw_levels(
    chain: Chain, n: int, roots: Floats, noise: float, levels: Floats, rng: Rng
) -> None:
    """Draw the levels, given the kinds; with no `noise`, give their mean."""
    d, last = levels.shape[1], chain.left[n]
    copy_numbers(chain.ends[0], chain.left[0], last.size)
    for k in range(n):
        _pass_on(chain, roots, k, True)
    add_terms(last, chain.ends[1], last)
    factorise(last, d)
    draw_gaussian(last, last[d], noise, rng)
    copy_numbers(last[d], levels[n - 1], d)
    for k in range(n - 1, 0, -1):
        root, earlier = roots[chain.shift[k]], levels[k - 1]
        draw_jump(chain.left[k], root, levels[k], noise, earlier, chain.scratch[2:], rng)
        for j in range(d):
            earlier[j] += levels[k, j]
