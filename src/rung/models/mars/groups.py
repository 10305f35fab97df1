"""The groups' intercepts in a chain: the coordinates that they have, and their moves.

A term in an input that belongs to the group could hardly move while the intercepts were held. So
each term's column has a share of its mean over each group taken off, and the intercepts make up for
every move of the terms (Papaspiliopoulos, Roberts and Sköld, 2007). That share is the one by which
the group's rows outweigh the prior, which leaves terms and intercepts nearly independent.

Each group also has a row of its own after the labelled ones. Its score is the group's intercept,
and its log likelihood is their log prior. So the other moves need know nothing of groups. A score
is its columns times their coefficients, plus an *offset* that only the moves in this file change.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rung.core.groups import GROUP_SD_MEAN
from rung.inference.metropolis import accept_and_adapt, is_accepted, new_tuning, record_attempt
from rung.models.mars.algebra import copy, fill
from rung.models.mars.curvature import RowMoments
from rung.models.mars.likelihood import whole_log_likelihood
from rung.models.mars.state import Point, Rows, Workspace
from rung.models.mars.terms import restore_columns
from rung.runtime.compiled import inner

# Before warm-up has measured it, a case is taken to have this curvature in its score.
_USUAL_CURVATURE = 0.2
_LONGEST_STEP = 1.4
_SD_STEPS = 2
# How fast `typical_sd` follows the draws.
_FOLLOWING = 0.03


class GroupSums(NamedTuple):
    """Of each group's rows and its prior, at one point."""

    value: np.ndarray  # (group,)
    slope: np.ndarray  # (score, group)

    @classmethod
    def zeros(cls, n_scores: int, n_groups: int) -> "GroupSums":
        return cls(np.zeros(n_groups), np.zeros((n_scores, n_groups)))


class GroupMoves(NamedTuple):
    tuning: np.ndarray  # Of the intercepts' move, and of that which scales them with their SD.
    typical_sd: np.ndarray  # (1,): a running mean, which only warm-up reads.
    information: np.ndarray  # (score, group): the summed curvature of its labelled rows.
    shift: np.ndarray  # (score, group): a change of the intercepts.
    before: GroupSums
    after: GroupSums

    @classmethod
    def of(cls, space: Workspace) -> "GroupMoves":
        rows = space.rows
        shape = (len(space.current.eta), rows.n_groups)
        tuning = new_tuning("intercepts", step=1.0, target=0.7), new_tuning("group_sd", step=0.3)
        information = np.zeros(shape)
        if rows.n_groups:
            information[:] = _USUAL_CURVATURE * _by_group(rows, rows.weight)
        sums = (GroupSums.zeros(*shape) for _ in range(2))
        typical_sd = np.full(1, GROUP_SD_MEAN / 2)
        return cls(np.concatenate(tuning), typical_sd, information, np.zeros(shape), *sums)


def _by_group(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Sums over the labelled rows."""
    first = rows.class_start[-1]
    return np.bincount(rows.group[:first], values[:first], rows.n_groups)


def recentre(space: Workspace, moments: RowMoments, moves: GroupMoves) -> None:
    """In warm-up, chooses the shares anew from the rows' curvature. No score changes."""
    rows, _, state, current, _, constants = space
    if not rows.n_groups:
        return
    first = rows.class_start[-1]
    own_row = first + rows.group
    moments.curvature[:, first:] = rows.weight[first:] / moves.typical_sd**2
    moves.information[:] = [_by_group(rows, each) for each in moments.curvature]
    by_block = moments.curvature.reshape(len(state.size), -1, len(own_row)).mean(axis=1)
    for share, curvature in zip(state.mean_share, by_block, strict=True):
        total = _by_group(rows, curvature) + curvature[first : first + rows.n_groups]
        share[:] = curvature[:first] / total[rows.group[:first]]
    restore_columns(rows, state)

    def with_new_shares(combined: np.ndarray, share: np.ndarray) -> np.ndarray:
        plain = combined - combined[own_row]
        return plain - _by_group(rows, share * plain[:first])[rows.group]

    shares = np.repeat(state.mean_share, len(current.eta) // len(state.size), axis=0)
    for score, share in enumerate(shares):
        eta, offset = current.eta[score], constants.offset[score]
        offset[:] = eta - with_new_shares(eta - offset, share)
        moments.eta[score] = with_new_shares(moments.eta[score], share)


@inner
def move_groups(rng: Generator, space: Workspace, moves: GroupMoves) -> None:
    """Moves the intercepts and their SD. It leaves the slopes and row constants out of date."""
    if space.rows.n_groups:
        _move_intercepts(rng, space, moves)
        _draw_sd(rng, space)
        _scale_intercepts(rng, space, moves)
        moves.typical_sd[0] += _FOLLOWING * (space.constants.group_sd[0] - moves.typical_sd[0])


@inner
def _move_intercepts(rng: Generator, space: Workspace, moves: GroupMoves) -> None:
    """A Langevin step for every group at once, which each accepts or rejects by itself."""
    rows, _, _, current, proposed, constants = space
    tuning = moves.tuning[0]
    shift, before, after = moves.shift, moves.before, moves.after
    n_scores = len(shift)
    first = rows.class_start[-1]
    tuning["step"] = min(tuning["step"], _LONGEST_STEP)
    step = tuning["step"] * (0.5 + 0.7 * rng.random())
    precision = constants.group_sd[0] ** -2
    _sum_by_group(space, current, before)
    for group in range(rows.n_groups):
        for score in range(n_scores):
            variance = step**2 / (
                moves.information[score, group] + rows.weight[first + group] * precision
            )
            drift = variance * before.slope[score, group] / 2
            shift[score, group] = drift + math.sqrt(variance) * rng.standard_normal()
    _add_shift(rows, shift, current.eta, proposed.eta)
    _sum_by_group(space, proposed, after)
    n_accepted = 0
    for group in range(rows.n_groups):
        of_prior = rows.weight[first + group] * precision
        log_ratio = after.value[group] - before.value[group]
        for score in range(n_scores):
            variance = step**2 / (moves.information[score, group] + of_prior)
            old, new = before.slope[score, group], after.slope[score, group]
            log_ratio -= (old + new) * (shift[score, group] / 2 + variance * (new - old) / 8)
        if is_accepted(rng, log_ratio):
            n_accepted += 1
        else:
            fill(shift[:, group], 0.0, n_scores)
        if n_scores == len(rows.class_weight):
            # No probability changes with the mean of all classes' intercepts. It has its prior.
            change = rng.standard_normal() / math.sqrt(n_scores * of_prior)
            for score in range(n_scores):
                change -= (current.eta[score, first + group] + shift[score, group]) / n_scores
            for score in range(n_scores):
                shift[score, group] += change
    share = n_accepted / rows.n_groups
    record_attempt(tuning, rng.random() < share, share)
    _add_shift(rows, shift, current.eta, current.eta)
    _add_shift(rows, shift, constants.offset, constants.offset)


@inner
def _draw_sd(rng: Generator, space: Workspace) -> None:
    """Given the intercepts. The proposal is exact for a flat prior."""
    rows, _, _, current, _, constants = space
    first = rows.class_start[-1]
    squares = 0.0
    for score in range(len(current.eta)):
        for row in range(first, first + rows.n_groups):
            squares += rows.weight[row] * current.eta[score, row] ** 2
    sd = math.sqrt(squares / 2 / rng.standard_gamma((len(current.eta) * rows.n_groups - 1) / 2))
    if sd > 0 and is_accepted(rng, (constants.group_sd[0] - sd) / GROUP_SD_MEAN):
        constants.group_sd[0] = sd


@inner
def _scale_intercepts(rng: Generator, space: Workspace, moves: GroupMoves) -> None:
    """Multiplies them and their SD by one factor, since few rows a group leave the two entwined."""
    rows, _, state, current, proposed, constants = space
    first = rows.class_start[-1]
    before = whole_log_likelihood(space, current, state.cuts, state.noise[0])
    for _ in range(_SD_STEPS):
        log_factor = moves.tuning[1]["step"] * rng.standard_normal()
        growth = math.expm1(log_factor)
        for score in range(len(moves.shift)):
            for group in range(rows.n_groups):
                moves.shift[score, group] = growth * current.eta[score, first + group]
        _add_shift(rows, moves.shift, current.eta, proposed.eta)
        sd = constants.group_sd[0]
        constants.group_sd[0] = sd * (1 + growth)
        after = whole_log_likelihood(space, proposed, state.cuts, state.noise[0])
        log_prior_ratio = log_factor - sd * growth / GROUP_SD_MEAN
        if accept_and_adapt(rng, moves.tuning[1], after - before + log_prior_ratio):
            before = after
            for score in range(len(moves.shift)):
                copy(proposed.eta[score], current.eta[score], len(rows.weight))
            _add_shift(rows, moves.shift, constants.offset, constants.offset)
        else:
            constants.group_sd[0] = sd


@inner
def _sum_by_group(space: Workspace, point: Point, sums: GroupSums) -> None:
    rows, _, state, _, _, constants = space
    whole_log_likelihood(space, point, state.cuts, state.noise[0])
    _add_up(rows, constants.by_row, sums.value)
    for score in range(len(point.eta)):
        _add_up(rows, point.slope[score], sums.slope[score])


@inner
def _add_up(rows: Rows, values: np.ndarray, out: np.ndarray) -> None:
    fill(out, 0.0, len(out))
    for i in range(len(values)):
        out[rows.group[i]] += values[i]


@inner
def _add_shift(rows: Rows, shift: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """Overwrites the (score, row) `target` with `source` plus each row's (score, group) `shift`."""
    for score in range(len(shift)):
        own = shift[score]
        for i in range(len(rows.group)):
            target[score, i] = source[score, i] + np.float32(own[rows.group[i]])
