"""The MARS problem written again in plain NumPy, sharing no code with the samplers."""

import itertools
import math
from collections import Counter

import numpy as np
from scipy import special, stats

from rung.core.groups import GROUP_SD_MEAN
from rung.core.links import LOGIT
from rung.models.mars import state as s

COUNTED_KINDS = (s.ABOVE, s.KNOWN, s.SUBSET)


def factor_values(x, kind, knot, degree, if_missing=0.0, subset=0):
    if kind in (s.ABOVE, s.BELOW) and degree == s.STRAIGHT:
        values = x
    elif kind in (s.ABOVE, s.BELOW):
        distance = x - knot if kind == s.ABOVE else knot - x
        values = (distance > 0) * np.abs(distance) ** degree
    elif kind == s.KNOWN:
        values = np.full(len(x), knot)
    elif kind == s.LEVEL:
        values = x == knot
    else:
        values = subset >> np.fmin(x, 47).astype(int) & 1
    return np.where(np.isnan(x), if_missing, values).astype(float)


def scaled(problem, column):
    prior, share = problem.prior, problem.rows.share.astype(float)
    mean = share @ column
    variance = share @ (column - mean) ** 2
    return (column - mean * prior.centred) / (variance + prior.scale_floor) ** prior.scale_power


def probabilities(problem, eta, cuts, noise):
    """`eta` is (..., row, score), `cuts` is (..., cut) and `noise` is (..., 1)."""
    if problem.rows.family == s.SOFTMAX:
        zeros = np.zeros_like(eta[..., : problem.rows.reference])
        p = special.softmax(np.concatenate([zeros, eta], axis=-1), axis=-1)
    else:
        cdf = special.expit if problem.link == LOGIT else special.ndtr
        p = np.diff(cdf(cuts[..., None, :] - eta), prepend=0, append=1)
    return (1 - noise[..., None]) * p + noise[..., None] * problem.prior.noise_shares


def scale_of(prior, rate):
    return {s.NORMAL: rate**-0.5, s.LAPLACE: 1 / rate}[prior.coef_prior]


def standard_coefficients(prior, uniform):
    if prior.coef_prior == s.NORMAL:
        return special.ndtri(uniform)
    return np.where(uniform > 0.5, -np.log(2 - 2 * uniform), np.log(2 * uniform))


def noise_shares(prior, uniform):
    return 1 - uniform ** (1 / prior.noise_weight) if prior.noise_weight else 0 * uniform


def rate_weight(prior, rate):
    """What the rate's gamma density is multiplied by."""
    return np.exp(-prior.scale_penalty * scale_of(prior, rate) ** 2)


def linear_columns(problem):
    """(input, row)"""
    columns = [scaled(problem, np.nan_to_num(problem.rows.x[i])) for i in problem.linear]
    return np.reshape(columns, (-1, len(problem.rows.share)))


def counted(problem, slopes):
    """(..., input, score) slopes, with 0 for those against their input's direction."""
    return slopes * (slopes * problem.prior.directions[list(problem.linear), None] >= 0)


def count_probabilities(prior):
    k = np.arange(prior.max_terms)
    weights = np.cumprod([1, *((prior.count_base + prior.count_slope * k) / (k + 1))])
    return weights / weights.sum()


def _one_of(rng, options):
    """`rng.choice`, without the checks that take most of its time."""
    return options[rng.integers(len(options))]


def _index_by(rng, weights, size=None):
    cumulative = weights.cumsum()
    return cumulative.searchsorted(rng.random(size) * cumulative[-1], "right")


def _draw_factor(rng, problem, source, degree, sign):
    prior, x = problem.prior, problem.rows.x[source]
    knot, n_levels = _one_of(rng, prior.knots[source]), prior.n_levels[source]
    if n_levels:
        kind = _one_of(rng, [s.LEVEL, s.SUBSET])
        return kind, factor_values(x, kind, knot, degree, subset=rng.integers(1, 2**n_levels - 1))
    kind, if_missing = _one_of(rng, [s.ABOVE, s.BELOW]), 0
    if prior.directions[source]:
        kind = s.ABOVE if sign == prior.directions[source] else s.BELOW
    if prior.has_missing[source]:
        if_missing = rng.integers(2)
        if rng.random() < 0.2:
            kind, knot = s.KNOWN, 1 - if_missing
    return kind, factor_values(x, kind, knot, degree, if_missing)


def _draw_term(rng, problem, sign, inputs, sizes, degrees):
    while True:
        size = 1 + _index_by(rng, sizes)
        degree = problem.prior.degrees[_index_by(rng, degrees)]
        if problem.prior.strict_terms:
            sources = rng.choice(len(inputs), size, replace=False, p=inputs)
        else:
            sources = _index_by(rng, inputs, size)
        kinds, values = zip(
            *(_draw_factor(rng, problem, v, degree, sign) for v in sources), strict=True
        )
        column = np.prod(values, axis=0)
        if not problem.prior.strict_terms or np.ptp(column[problem.rows.share > 0]) > 0:
            facts = [size, degree, list(sources).count(0), *map(kinds.count, COUNTED_KINDS)]
            return scaled(problem, column), facts


def draws_from_prior(rng, problem, n_draws):
    """The probabilities, (draw, row, class), and the facts listed in `facts_of_draws`."""
    prior = problem.prior
    n_scores = problem.n_scores
    width = n_scores // problem.n_blocks
    groups = np.split(prior.concentration, np.cumsum([len(prior.knots), problem.max_interaction]))
    rate = np.empty(0)
    while len(rate) < n_draws:
        tried = rng.gamma(prior.rate_shape, 1 / prior.rate_rate, n_draws)
        rate = np.append(rate, tried[rng.random(n_draws) < rate_weight(prior, tried)])[:n_draws]
    n_terms = _index_by(rng, count_probabilities(prior), n_draws)
    intercept = rng.normal(0, prior.intercept_precision**-0.5, (n_draws, 1, n_scores))
    linear_sd = rng.gamma(prior.linear_shape, 1 / prior.linear_rate, (n_draws, 1, 1)) ** -0.5
    slopes = rng.normal(0, linear_sd, (n_draws, len(problem.linear), n_scores))
    eta = intercept + linear_columns(problem).T @ counted(problem, slopes)
    standard = standard_coefficients(prior, rng.random((n_draws, prior.max_terms, width)))
    coefs = scale_of(prior, rate)[:, None, None] * standard
    totals = np.zeros((n_draws, 6))
    in_first = np.zeros(n_draws)
    for draw in range(n_draws):
        choices = [rng.dirichlet(g) if g[0] else np.full(len(g), 1 / len(g)) for g in groups]
        for coef in coefs[draw, : n_terms[draw]]:
            sign = _one_of(rng, [-1, 1]) if prior.monotone else 0
            column, facts = _draw_term(rng, problem, sign, *choices)
            block = rng.integers(problem.n_blocks)
            coef = sign * abs(coef) if sign else coef
            eta[draw, :, block * width : (block + 1) * width] += column[:, None] * coef
            totals[draw] += facts
            in_first[draw] += block == 0
    cuts = _draw_cuts(rng, problem, n_draws)
    noise = noise_shares(prior, rng.random((n_draws, 1)))
    sd = rng.exponential(GROUP_SD_MEAN, n_draws) * bool(problem.rows.n_groups)
    counts = [n_terms, n_terms**2, in_first**2]
    facts = np.column_stack([*counts, np.log(rate), noise, totals, cuts, sd, np.sqrt(sd)])
    return probabilities(problem, eta, cuts, noise), facts


def _draw_cuts(rng, problem, n_draws):
    """Resamples sorted normal points by their weight, from 200 times as many as are wanted."""
    size = (200 * n_draws, problem.n_cuts)
    cuts = np.sort(rng.normal(0, problem.prior.cut_precision**-0.5, size))
    return cuts[_index_by(rng, gap_weight(problem.prior, cuts), n_draws)]


def gap_weight(prior, cuts):
    """The prior of (draw, cut) cut points, over that of sorted normal ones."""
    return np.prod(np.diff(cuts) ** prior.gap_powers[1 : cuts.shape[1]], axis=1)


def facts_of_draws(draws, n_linear):
    """Counts of terms, the log rate, the noise, totals of the terms' traits, the cut points, and
    the groups' SD and its root. The `n_linear` terms of each linear part are left out.
    """
    count = draws.count - n_linear
    sizes = draws.count.ravel()
    free = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes) >= n_linear
    used = draws.factors["kind"] != s.UNUSED
    first_input = (used & (draws.factors["input"] == 0)).sum(axis=1)
    traits = [used.sum(axis=1), draws.factors["degree"][:, 0], first_input]
    traits += [(draws.factors["kind"] == kind).sum(axis=1) for kind in COUNTED_KINDS]
    n_terms = count.sum(axis=1)
    owner = np.repeat(np.arange(len(draws)), n_terms)
    totals = [np.bincount(owner, trait[draws.term[free]], len(draws)) for trait in traits]
    counts = [n_terms, n_terms**2, count[:, 0] ** 2]
    last = [draws.cuts, draws.group_sd, np.sqrt(draws.group_sd)]
    return np.column_stack([*counts, np.log(draws.trace[:, 1]), draws.noise, *totals, *last])


def exact_posterior(problem, n_rows, seed):
    """The probability of each number of terms, and two moments of each row's probabilities and
    of the groups' SD.

    For one input and one degree. Every set of terms is listed; the continuous parameters are
    integrated on a scrambled Sobol grid, so that the spread over `seed` gives the error.
    """
    prior, rows = problem.prior, problem.rows
    width = problem.n_scores // problem.n_blocks
    linear = linear_columns(problem)[:, :n_rows]
    sizes = [1, 1, 1, problem.n_scores, len(linear) * problem.n_scores, problem.n_cuts]
    sizes += [prior.max_terms * width]
    n_more = bool(rows.n_groups) + rows.n_groups * problem.n_scores
    # The groups' intercepts make the points' weights uneven, and the more so for several scores.
    n_points = 2048 if not n_more else 4096 if problem.n_scores == 1 else 16_384
    grid = stats.qmc.Sobol(sum(sizes) + n_more, seed=seed).random(n_points)
    *parts, of_groups = np.split(grid, np.cumsum(sizes), axis=1)
    rate, noise, precision, intercept, slopes, cuts, coef = parts
    sd = np.zeros(len(grid))
    if n_more:
        sd = -GROUP_SD_MEAN * np.log(of_groups[:, 0])
        own = (sd[:, None] * special.ndtri(of_groups[:, 1:])).reshape(len(grid), rows.n_groups, -1)
        own = np.asfortranarray(own[:, rows.group[:n_rows]])
    rate = stats.gamma.ppf(rate, prior.rate_shape) / prior.rate_rate
    noise = noise_shares(prior, noise)
    precision = stats.gamma.ppf(precision, prior.linear_shape) / prior.linear_rate
    slopes = (special.ndtri(slopes) / np.sqrt(precision)).reshape(len(grid), -1, problem.n_scores)
    intercept = special.ndtri(intercept) * prior.intercept_precision**-0.5
    cuts = np.sort(special.ndtri(cuts)) * prior.cut_precision**-0.5
    coef = scale_of(prior, rate) * standard_coefficients(prior, coef)
    mass, mean, of_sd = np.zeros(prior.max_terms + 1), 0.0, 0.0
    without_terms = intercept[:, None] + linear.T @ counted(problem, slopes)
    grid_weight = rate_weight(prior, rate[:, 0]) * gap_weight(prior, cuts)
    # In Fortran order, NumPy's inner loops run along the grid, which is the only long axis.
    without_terms, coef, cuts = map(np.asfortranarray, (without_terms, coef, cuts))
    for terms, prior_mass in _all_sets_of_terms(problem):
        eta = without_terms.copy("F")
        for j, (block, column, sign) in enumerate(terms):
            mine = coef[:, None, j * width : (j + 1) * width]
            mine = sign * abs(mine) if sign else mine
            eta[:, :, block * width : (block + 1) * width] += column[:n_rows, None] * mine
        p = probabilities(problem, eta, cuts, noise)
        in_groups = probabilities(problem, eta + own, cuts, noise) if n_more else p
        right = in_groups[:, np.arange(n_rows), rows.label[:n_rows].astype(int)]
        weight = prior_mass * grid_weight * np.prod(right ** rows.weight[:n_rows], axis=1)
        mass[len(terms)] += weight.sum()
        mean = mean + np.vstack([(p.T @ weight).T, (p.T**2 @ weight).T])
        of_sd = of_sd + np.array([sd, np.sqrt(sd)]) @ weight
    return np.concatenate([mass, mean.ravel(), of_sd]) / mass.sum()


def _all_sets_of_terms(problem):
    prior = problem.prior
    factors = [
        factor_values(problem.rows.x[0], kind, knot, prior.degrees[0])
        for kind in (s.ABOVE, s.BELOW)
        for knot in prior.knots[0]
    ]
    signs = prior.directions[0] * np.repeat([1, -1], len(prior.knots[0]))
    terms = [
        (block, scaled(problem, np.prod([factors[i] for i in chosen], axis=0)), sign, size, chosen)
        for block in range(problem.n_blocks)
        for size in range(1, problem.max_interaction + 1)
        for chosen in itertools.combinations_with_replacement(range(len(factors)), size)
        for sign in set(signs[list(chosen)])
        if len(set(signs[list(chosen)])) == 1
    ]
    urn = prior.concentration[1 : 1 + problem.max_interaction]
    for n_terms, mass in enumerate(count_probabilities(prior)):
        for picked in itertools.combinations_with_replacement(range(len(terms)), n_terms):
            weight, balls = mass * _orderings(picked), urn.copy()
            for _, _, sign, size, chosen in (terms[i] for i in picked):
                weight *= balls[size - 1] / balls.sum() / problem.n_blocks
                weight *= _orderings(chosen) / len(factors) ** size
                weight *= 2 ** (size - 1) if sign else 1  # One coin turns all the factors.
                balls[size - 1] += 1
            yield [terms[i][:3] for i in picked], weight


def _orderings(items):
    repeats = math.prod(map(math.factorial, Counter(items).values()))
    return math.factorial(len(items)) / repeats
