"""Posteriors that wrap a method's own, for inputs of many categories and for unseen levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np
from scipy.special import expit, logit, softmax

from rung.core.cumulative import level_proba
from rung.core.data import Data
from rung.core.links import Link
from rung.core.parts import (
    Change,
    Coefficients,
    Factor,
    MarsTerms,
    MemberScore,
    Node,
    Pair,
    TermKind,
)
from rung.core.posterior import Drawer, Posterior, with_mean
from rung.core.soundness import check_array, check_range, require


@dataclass(frozen=True)
class Wrapper(Posterior):
    """A posterior that changes only what goes into another, or what comes out."""

    inner: Posterior

    @property
    def has_draws(self) -> bool:
        return self.inner.has_draws

    @property
    def holds_rows(self) -> bool:
        return self.inner.holds_rows

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> Posterior:
        return replace(self, inner=self.inner.off_rows(rng, data, size))

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape

    def portion(self, index: int, n_portions: int) -> Posterior:
        return replace(self, inner=self.inner.portion(index, n_portions))

    def unwrapped(self) -> Posterior:
        return self.inner.unwrapped()

    def latent_link(self) -> Link:
        return self.inner.latent_link()

    def describe_coefficients(self, pair: Pair | None = None) -> Coefficients | None:
        return self.inner.describe_coefficients(pair)

    def describe_members(self) -> tuple[MemberScore, ...]:
        return self.inner.describe_members()

    def describe_terms(self) -> list[MarsTerms]:
        return self.inner.describe_terms()

    def describe_tree(self) -> dict[Node, float]:
        return self.inner.describe_tree()


# --------------------------------------------------------------------------------------------------
# A posterior that sees each input of many categories through the categories' effects.

# Categories take turns with this many streams of random numbers.
_N_STREAMS = 251


@dataclass(frozen=True)
class PooledInput:
    """`effect` and `sd` are (category, score) in log odds, with a last row for a missing value.

    Ordered or binary labels have one score, and others have one for each class.
    """

    source: int
    effect: np.ndarray
    sd: np.ndarray


def codes_of(values: np.ndarray, n_levels: int) -> np.ndarray:
    return np.where(np.isnan(values), n_levels, values).astype(int)


def with_effects(
    x: np.ndarray, sources: Sequence[int], effects: Sequence[np.ndarray]
) -> np.ndarray:
    """Each source's first score takes its place, and its others follow the last input."""
    out = np.hstack([x, *(effect[:, 1:] for effect in effects)])
    out[:, list(sources)] = np.column_stack([effect[:, 0] for effect in effects])
    return out


def levels_with_effects(n_levels: np.ndarray, sources: Sequence[int], n_scores: int) -> np.ndarray:
    """`Data.n_levels` for the result of `with_effects`."""
    out = np.append(n_levels, np.zeros(len(sources) * (n_scores - 1), int))
    out[list(sources)] = 0
    return out


@dataclass(frozen=True)
class PooledPosterior(Wrapper):
    """`inner` takes each effect as known, so the draws here add its uncertainty."""

    inputs: tuple[PooledInput, ...]
    n_inputs: int
    n_classes: int

    @property
    def n_scores(self) -> int:
        return self.inputs[0].effect.shape[1]

    def proba(self, x: np.ndarray) -> np.ndarray:
        return self.inner.proba(self._passed(x))

    def off_rows(self, rng: np.random.Generator, data: Data, size: int) -> Posterior:
        return super().off_rows(rng, replace(data, x=self._passed(data.x)), size)

    def own_drawer(self) -> Drawer:
        draw = self.inner.drawer()
        return lambda x: draw(self._passed(x))

    def drawer(self) -> Drawer:
        draw = self.own_drawer()
        if not self.has_draws:
            return draw
        size = (*self.shape, _N_STREAMS, self.n_scores)
        noise = np.random.default_rng(0).standard_normal(size, dtype=np.float32)

        def draws(x: np.ndarray) -> np.ndarray:
            shifts = [
                noise[:, :, (codes + 97 * each.source) % _N_STREAMS] * each.sd[codes]
                for each, codes in zip(self.inputs, self._codes(x), strict=True)
            ]
            return self._spread(draw(x), np.sum(shifts, axis=0))

        return draws

    def _spread(self, draws: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Shifts the draws, and keeps each row's mean."""
        return with_mean(_shifted(draws, shift), draws.mean(axis=(0, 1)), n_rounds=4)

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        sources = [each.source for each in self.inputs]
        require(0 < len(sources) == len(set(sources)), "the pooled inputs are none, or repeat")
        sizes = (self.n_inputs, self.n_classes)
        require(sizes == (len(n_levels), n_classes), "the pooling is for another table")
        require(self.n_scores in (1, n_classes), "the categories' effects do not match the labels")
        for each in self.inputs:
            check_range("a pooled input", each.source, 0, len(n_levels) - 1)
            require(n_levels[each.source] > 0, "a column of numbers is taken as categories")
            shape = (n_levels[each.source] + 1, self.n_scores)
            check_array("the categories' effects", each.effect, shape)
            check_array("the spread of the categories' effects", each.sd, shape, 0)
        self.inner.check(levels_with_effects(n_levels, sources, self.n_scores), n_classes)

    def describe_coefficients(self, pair: Pair | None = None) -> Coefficients | None:
        """The slopes of an input's effects become a coefficient for each of its categories."""
        inner = self.inner.describe_coefficients(pair)
        if inner is None:
            return None
        places = [self._source_and_score(change.source) for change in inner.changes]
        plain = [index for index, (_, score) in enumerate(places) if score is None]
        changes = [inner.changes[index] for index in plain]
        own_sd = [np.zeros(len(plain))]
        parts = [np.eye(len(places))[plain]]
        for each in self.inputs:
            part = np.zeros((len(each.effect) - 1, len(places)))
            for index, (source, score) in enumerate(places):
                if source == each.source:
                    part[:, index] = each.effect[:-1, score]
            if any(source == each.source for source, _ in places):
                scores = list(pair) if pair and self.n_scores > 1 else [0]
                changes += [Change(each.source, "pooled", level) for level in range(len(part))]
                own_sd.append(np.linalg.norm(each.sd[:-1, scores], axis=1))
                parts.append(part)
        times, sd = np.concatenate(parts), np.concatenate(own_sd)
        slopes, cuts = inner.draws()
        correlation = np.atleast_2d(np.corrcoef(slopes.T)) if places else np.empty((0, 0))
        variance = np.sum(times * inner.sd @ correlation * (times * inner.sd), axis=1)

        def draws() -> tuple[np.ndarray, np.ndarray]:
            noise = np.random.default_rng(0).standard_normal((len(slopes), len(times)))
            return slopes @ times.T + sd * noise, cuts

        mean = times @ inner.mean
        total_sd = np.sqrt(variance + sd**2)
        return replace(inner, changes=tuple(changes), mean=mean, sd=total_sd, draws=draws)

    def describe_terms(self) -> list[MarsTerms]:
        terms = self.inner.describe_terms()
        return [replace(each, kinds=partial(self._kinds, each)) for each in terms]

    def _kinds(self, terms: MarsTerms) -> list[TermKind]:
        return [replace(k, factors=tuple(map(self._factor, k.factors))) for k in terms.kinds()]

    def _factor(self, factor: Factor) -> Factor:
        """In terms of the inputs as they were before `with_effects`."""
        source, score = self._source_and_score(factor.source)
        if score is None:
            return factor
        pooled_for = score if self.n_scores > 1 else self.n_classes - 1
        return replace(factor, source=source, pooled_for=pooled_for)

    def _source_and_score(self, column: int) -> tuple[int, int | None]:
        """The input behind a column of `with_effects` and, if it is pooled, which of its scores."""
        if column >= self.n_inputs:
            index, score = divmod(column - self.n_inputs, self.n_scores - 1)
            return self.inputs[index].source, score + 1
        return column, 0 if any(column == each.source for each in self.inputs) else None

    def _codes(self, x: np.ndarray) -> list[np.ndarray]:
        return [codes_of(x[:, each.source], len(each.effect) - 1) for each in self.inputs]

    def _passed(self, x: np.ndarray) -> np.ndarray:
        effects = [
            each.effect[codes] for each, codes in zip(self.inputs, self._codes(x), strict=True)
        ]
        return with_effects(x, [each.source for each in self.inputs], effects)


class MonotonePooledPosterior(PooledPosterior):
    """Scaling a row's draws back to their mean could undo a direction, so they stay as shifted."""

    def _spread(self, draws: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return _shifted(draws, shift)


def _shifted(draws: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Adds `shift` to the log odds of (chain, draw, row, class)."""
    if shift.shape[-1] == 1:
        below = np.minimum(np.cumsum(draws[..., :-1], axis=-1), 1)
        return level_proba(expit(logit(below) - shift))
    return softmax(np.log(np.maximum(draws, 1e-300)) + shift, axis=-1)


# --------------------------------------------------------------------------------------------------
# Ordered levels that no training row had.

_PSEUDO_COUNT = 0.5


@dataclass(frozen=True)
class UnseenLevels(Wrapper):
    """Nothing says where an unseen level lies, so a model must not make it likely anywhere.

    What `inner` gives it goes to the nearest seen level on each side. Those then share their
    probability with it, as if it had had half a case. `class_weight` is that of training.
    """

    class_weight: np.ndarray

    def proba(self, x: np.ndarray) -> np.ndarray:
        return self.shared(self.inner.proba(x))

    def shared(self, proba: np.ndarray) -> np.ndarray:
        """From the (row, level) probabilities of `inner` to its own."""
        nearest, counts = self._sharing()
        return proba @ (nearest @ (counts / counts.sum(axis=1, keepdims=True)))

    def drawer(self) -> Drawer:
        if not self.has_draws:
            return lambda x: self.proba(x)[None, None]
        nearest, counts = self._sharing()
        shares = np.random.default_rng(0).gamma(counts, size=(prod(self.shape), *counts.shape))
        shares /= shares.sum(axis=2, keepdims=True)
        # A higher seen level must not pass on more to the low levels than a lower one does.
        below = -np.sort(-np.cumsum(shares, axis=2), axis=1)
        shares = np.maximum(np.diff(below, prepend=0), 0)
        draw = self.inner.drawer()
        by_draw = shares.reshape(*self.shape, *counts.shape)
        return lambda x: np.maximum(draw(x) @ nearest @ by_draw, 1e-16)

    def own_drawer(self) -> Drawer:
        return self.inner.own_drawer()

    def check(self, n_levels: np.ndarray, n_classes: int) -> None:
        check_array("the levels' numbers of cases", self.class_weight, (n_classes,), 0)
        require(self.class_weight.any(), "no level was seen")
        self.inner.check(n_levels, n_classes)

    def _sharing(self) -> tuple[np.ndarray, np.ndarray]:
        """(level, seen level) shares, and the (seen level, level) counts of a Dirichlet."""
        seen = np.flatnonzero(self.class_weight)
        levels = np.arange(len(self.class_weight))
        nearest = np.zeros((len(levels), len(seen)))
        for place in (np.searchsorted(seen, levels, "right") - 1, np.searchsorted(seen, levels)):
            nearest[levels, np.clip(place, 0, len(seen) - 1)] += 0.5
        return nearest, nearest.T * (self.class_weight + _PSEUDO_COUNT)
