"""A regression given by formulas, as a `Model`. Each fit learns its own levels and knots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.data import Data, row_hashes, weighted_quantiles
from rung.core.features import MOST_CATEGORIES
from rung.core.groups import with_groups
from rung.core.links import Link
from rung.core.model import Fit, HeldOut, SamplingModel
from rung.core.posterior import sampled_loo
from rung.errors import RungError, listed
from rung.formulas.designs import MOST_COLUMNS, DesignBuilder, learn_variable
from rung.formulas.terms import FormulaFactor, Formulas, Term, Texts, Varying, distinct
from rung.inference.importance import Loo
from rung.models.prepared.model import as_predicted_by, sharing_with_unseen_levels
from rung.models.regression.posterior import (
    Grouping,
    RegressionPosterior,
    RegressionTerms,
    StatedPrior,
)
from rung.models.regression.problem import lies_within
from rung.models.regression.rules import Priors, terms_with_priors
from rung.runtime.parallel import one_blas_thread
from rung.tables.frames import Table, factorized
from rung.tables.personal import FormulaColumns
from rung.tables.schema import Schema
from rung.tables.spellings import as_text
from rung.validation.held_out import by_importance_sampling

# --------------------------------------------------------------------------------------------------
# The part of a user's table that formulas need.


def needed(table: Table, formulas: Formulas) -> Table:
    """Its columns that the formulas use, with the codes of groups and levels as categories.

    Columns without names all stay, since they are matched by their places.
    """
    wanted = formulas.columns if table.names is not None else set()
    labels = formulas.label_columns
    pairs = [
        (name, _as_categories(name, values) if name in labels else values)
        for name, values in zip(table.names_or_places, table.columns, strict=True)
        if name in wanted or not wanted
    ]
    names = None if table.names is None else [name for name, _ in pairs]
    return replace(table, columns=[values for _, values in pairs], names=names)


def _as_categories(name: str, values: pd.Series) -> pd.Series:
    if values.dtype == "category" or values.dtype.kind in "mM":
        return values
    codes, texts = factorized(values, name)
    return pd.Series(pd.Categorical([*texts, None])[codes], values.index)


def asked_by(*formulas: Formulas) -> FormulaColumns:
    groups = {name for each in formulas for name in each.grouping_columns}
    terms = {name for each in formulas for name in each.columns - each.implied}
    with_effects = {factor.column for each in formulas for factor in each.factors}
    return FormulaColumns(groups, terms, groups - with_effects)


# --------------------------------------------------------------------------------------------------
# A regression given by formulas, as a `Model`. Each fit learns its own levels and knots.

# The name of the groups that come with the rows, and not from a formula.
GIVEN_GROUPS = "groups"
_MOST_VARYING = 10
_MOST_PARAMETERS = 1000


@dataclass(frozen=True)
class FormulaModel(SamplingModel):
    """It can be fitted once it has been given the `schema` of its rows, and their `labels`.

    A rough fit `is_refit` to a part of the rows, which may lack a term that has a prior.
    """

    texts: Texts
    link: Link
    prior_scale: float
    priors: tuple[StatedPrior, ...] = ()
    is_measured: bool = False  # As in `StudyColumns`.
    schema: Schema = Schema((), False)
    labels: tuple[Any, ...] = ()
    is_refit: bool = False

    def for_labels(self, labels: Sequence[Any]) -> Self:
        return replace(self, labels=tuple(labels))

    def with_effort(self, factor: float) -> Self:
        return replace(super().with_effort(factor), is_refit=True)

    @property
    def formulas(self) -> Formulas:
        return self.texts.read(self.schema.names, whole=False)

    def fit(self, rng: np.random.Generator, data: Data) -> Fit:
        from rung.models.regression.fit import fit_regression  # Only now, since it needs Numba.

        if data.bounds is not None and self.texts.nominal is not None:
            raise RungError(
                "A continuous outcome has too many cut points for an effect at each. Give those "
                "terms to scale in place of nominal, or cut the outcome into levels."
            )
        with one_blas_thread():
            gaps = imputed_inputs(self.formulas, self.schema, data)
            terms, notices = learn_terms(self.formulas, self.schema, _filled_at_random(data, gaps))
            gaps = [source for source in gaps if source in terms.sources]
            rows = data
            if data.group is not None and not data.sampling and not allows_for_groups(terms, data):
                rows, groups = with_groups(data)
                if groups:
                    rows, terms = _with_intercepts(data, terms)
                elif rows is not data:
                    notices.append(
                        "The rows of a group nearly always have the same label, so each group "
                        "counts as about one case, and has no intercept."
                    )
            priors = self._priors(terms, data)
            fit = fit_regression(rng, rows, terms, self.link, priors, self.run, gaps, self.labels)
        posterior = fit.posterior
        assert isinstance(posterior, RegressionPosterior)
        posterior = posterior.forgetting(data.x.shape[1])
        if gaps:
            notices.append(
                f"Some cases lack a value of {_with_counts(gaps, self.schema, data)}. They are "
                "kept, and the intervals allow for what is not known. This assumes that whether a "
                "value is missing depends only on the outcome and on known inputs in the formula."
            )
        verdict = replace(fit.diagnostics, notes=(*notices, *fit.diagnostics.notes))
        return _RegressionFit(sharing_with_unseen_levels(posterior, data), verdict, posterior.terms)

    def _priors(self, terms: RegressionTerms, data: Data) -> Priors:
        if not self.priors:
            return Priors(self.prior_scale)
        seen = map(as_text, compress(self.labels, data.class_weight))
        cuts = tuple(map("|".join, pairwise(seen)))
        known = terms_with_priors(terms, cuts)
        stated = tuple(each for each in self.priors if each.term in known or not self.is_refit)
        return Priors(self.prior_scale, stated, cuts)

    def memory(self, data: Data) -> float:
        formulas = self.formulas
        levels = dict(zip(self.schema.names, np.maximum(self.schema.n_levels, 1), strict=True))
        terms = (*formulas.effects, *formulas.nominal, *formulas.scale)
        width = sum(np.prod([1.0 * f.size * levels[f.column] for f in term]) for term in terms)
        n_varying = sum(len(each.terms) for each in formulas.varying) + (data.group is not None)
        copies = 8 if data.sampling and n_varying else 1
        a_row = 8 * min(width, MOST_COLUMNS) + 200 * n_varying + 16 * self.run.n_chains + 100
        # Each chain has its own completed table.
        a_row += self.run.n_chains * (12 * min(width, MOST_COLUMNS) + 400) * np.isnan(data.x).any()
        a_row += (300 + 100 * self.run.n_chains) * (data.bounds is not None)
        return float(
            copies * len(data.y) * a_row + 3e8 * min(len(data.y) / 1e5, 1) * bool(n_varying)
        )


@dataclass(frozen=True)
class _RegressionFit(Fit):
    terms: RegressionTerms

    def leave_one_out(self, data: Data) -> Loo | None:
        """Draws that were rescaled for sampling weights cannot be reweighted."""
        return None if data.sampling else sampled_loo(self.posterior.unwrapped(), data)

    def held_out(self, data: Data) -> HeldOut:
        """A later row may be of a known group or of a new one, and its set must cover either way.

        A group's own rows help to fit the spread between groups, so only refits judge the model.
        """
        posterior = self.posterior.unwrapped().portion(0, 8)  # An eighth of the draws is enough.
        known = by_importance_sampling(posterior, data)
        if not self.terms.groupings:
            judges = data.clusters is None
            return as_predicted_by(self.posterior, known) if judges else known.as_rough()
        strangers = replace(data, x=data.x.copy())
        if data.group is None:
            strangers = replace(strangers, group=self.terms.sampling_groups(data.x))
        sources = [source for each in self.terms.groupings for source in each.sources]
        strangers.x[:, sources] = np.nan
        new = by_importance_sampling(posterior, strangers)
        return HeldOut(known.conformal.or_lower(new.conformal))


def learn_terms(
    formulas: Formulas, schema: Schema, data: Data
) -> tuple[RegressionTerms, list[str]]:
    """With notices about what was left out, filled in or pooled."""
    formulas, notices = _with_pooling(_with_one_reference(formulas, schema), schema)
    formulas, gaps = _with_missing(formulas, schema, data)
    designer = DesignBuilder({f: learn_variable(f, schema, data) for f in formulas.factors}, data)
    effects = designer.fixed(formulas.effects, before=formulas.nominal)
    nominal, scale = designer.fixed(formulas.nominal), designer.fixed(formulas.scale)
    if (size := len(effects) + (data.n_classes - 1) * (1 + len(nominal))) > _MOST_PARAMETERS:
        raise RungError(
            f"The model has {size:,} effects and cut points; the limit is {_MOST_PARAMETERS:,}. "
            "Name fewer columns in nominal, or merge some levels of the labels."
        )
    groupings = sorted(_groupings(formulas.varying, schema, designer), key=lambda g: len(g.keys))
    terms = RegressionTerms(effects, nominal, scale, tuple(groupings), tuple(designer.ties))
    return terms, list(dict.fromkeys([*notices, *gaps, *designer.notices]))


def _with_intercepts(data: Data, terms: RegressionTerms) -> tuple[Data, RegressionTerms]:
    """The groups that came with the rows, as one more input that has an intercept for each."""
    assert data.group is not None
    design = DesignBuilder({}, data).varying(((),), beside_intercept=True)
    keys = np.unique(data.group)[:, None].astype(float)
    groupings = (*terms.groupings, Grouping(GIVEN_GROUPS, (data.x.shape[1],), keys, design))
    x = np.column_stack([data.x, data.group])
    return (
        replace(data, x=x, n_levels=np.append(data.n_levels, 0)),
        replace(terms, groupings=tuple(sorted(groupings, key=lambda each: len(each.keys)))),
    )


def imputed_inputs(formulas: Formulas, schema: Schema, data: Data) -> list[int]:
    """Those with gaps, but for names of groups, and any whose known values are all the same."""
    formulas, _ = _with_pooling(formulas, schema)
    names = formulas.columns - formulas.grouping_columns
    return [
        source
        for source, (name, values) in enumerate(zip(schema.names, data.x.T, strict=True))
        if name in names
        and np.isnan(values).any()
        and len(np.unique(values[~np.isnan(values)])) > 1
    ]


def _filled_at_random(data: Data, sources: Sequence[int]) -> Data:
    """With each gap given another row's value, so that terms are scaled as in a whole table."""
    if not sources:
        return data
    rng = np.random.default_rng(0)
    x = data.x.copy()
    for values in (x[:, source] for source in sources):
        missing = np.isnan(values)
        shares = (rng.permutation(missing.sum()) + 0.5) / missing.sum()
        values[missing] = weighted_quantiles(values[~missing], data.weight[~missing], shares)
    return replace(data, x=x)


def _with_counts(sources: Sequence[int], schema: Schema, data: Data) -> str:
    """The inputs' names, each with the number of cases that lack it."""
    named = [
        f"{schema.names[source]!r} ({data.cases @ np.isnan(data.x[:, source]):,.0f})"
        for source in sources[:12]
    ]
    return ", ".join(named) + f" and {len(sources) - 12:,} more" * (len(sources) > 12)


def allows_for_groups(terms: RegressionTerms, data: Data) -> bool:
    """Whether each of the groups that came with the rows lies within one of some grouping, or
    has an effect of its own as a category.
    """
    assert data.group is not None
    categories = [(each.source,) for each in terms.effects.variables if each.basis == "levels"]
    for sources in [each.sources for each in terms.groupings] + categories:
        own = np.unique(row_hashes(data.x[:, sources]), return_inverse=True)[1]
        if lies_within(data.group, own) and (
            sources not in categories or own.max() == data.group.max()
        ):
            return True
    return False


def _with_one_reference(formulas: Formulas, schema: Schema) -> Formulas:
    """Wherever a column's categories are named, they are the same factor."""
    references: dict[str, str] = {}
    for each in formulas.factors:
        if each.reference and references.setdefault(each.column, each.reference) != each.reference:
            raise RungError(f"The formulas give {each.column!r} two references. Choose one.")
    categories = {column.name for column in schema.columns if column.kind == "category"}

    def same(each: FormulaFactor) -> FormulaFactor:
        if each.needs_numbers or (each.shape != "levels" and each.column not in categories):
            return each
        return FormulaFactor(
            each.column, each.column, shape="levels", reference=references.get(each.column)
        )

    def merged(terms: Sequence[Term]) -> tuple[Term, ...]:
        return tuple(distinct(tuple(dict.fromkeys(map(same, term))) for term in terms))

    return replace(
        formulas,
        effects=merged(formulas.effects),
        nominal=merged(formulas.nominal),
        scale=merged(formulas.scale),
        varying=tuple(Varying(merged(terms), columns) for terms, columns in formulas.varying),
    )


def _with_pooling(formulas: Formulas, schema: Schema) -> tuple[Formulas, list[str]]:
    """Columns of many categories that the user did not name become groupings."""
    many = [
        term
        for term in formulas.effects
        if len(term) == 1
        and term[0].column in formulas.implied
        and schema.n_levels[schema.names.index(term[0].column)] > MOST_CATEGORIES
    ]
    if not many:
        return formulas, []
    names = [term[0].column for term in many]
    effects = tuple(term for term in formulas.effects if term not in many)
    varying = formulas.varying + tuple(Varying(((),), (name,)) for name in names)
    notice = f"Columns of over {MOST_CATEGORIES} categories are taken as groups: {listed(names)}."
    return replace(formulas, effects=effects, varying=varying), [notice]


def _with_missing(formulas: Formulas, schema: Schema, data: Data) -> tuple[Formulas, list[str]]:
    """A number that is ever missing gets an effect of being so. A category has a level for it."""
    gaps, marks = [], []
    for source, (column, values) in enumerate(zip(schema.columns, data.x.T, strict=True)):
        uses = [factor for factor in formulas.factors if factor.column == column.name]
        if uses and 0 < np.isnan(values).sum() < len(values):
            gaps.append(source)
            is_plain = column.kind == "category" and not all(use.needs_numbers for use in uses)
            if not is_plain and all(use.shape != "levels" for use in uses):
                marks.append(
                    (FormulaFactor(f"{column.name}[(missing)]", column.name, shape="missing"),)
                )
    if not gaps:
        return formulas, []
    notice = (
        f"Some cases lack a value of {_with_counts(gaps, schema, data)}, which cannot be told from "
        "the other cases. They are kept, and being missing has an effect of its own."
    )
    return replace(formulas, effects=(*formulas.effects, *marks)), [notice]


def _groupings(
    varying: Sequence[Varying], schema: Schema, designer: DesignBuilder
) -> Iterator[Grouping]:
    data, notices = designer.data, designer.notices
    for terms, columns in varying:
        name = ":".join(columns)
        sources = tuple(map(schema.names.index, columns))
        values = data.x[:, sources]
        known = ~np.isnan(values).any(axis=1)
        _, first, group = np.unique(
            row_hashes(values[known]), return_index=True, return_inverse=True
        )
        keys = values[known][first]
        if len(keys) < 2 or np.bincount(group, data.cases[known]).max() <= 1:
            cause = "has only one group" if len(keys) < 2 else "has only one row in each group"
            notices.append(
                f"{name!r} {cause}, so the spread between its groups cannot be learnt, and its "
                "term is left out. Check that it is the right column."
            )
            continue
        if not known.all():
            notices.append(
                f"{data.cases[~known].sum():,.0f} cases have no {name!r}. Each is kept, as a group "
                "of its own."
            )
        alike = [term for each in varying if {*each.columns} == {*columns} for term in each.terms]
        if len(distinct(alike)) < len(alike):
            raise RungError(
                f"Two terms with | give {name!r} the same effect: each has an intercept, unless it "
                "starts with 0 +. Write them as one, as in (1 + visit | patient)."
            )
        design = designer.varying(terms, beside_intercept=() in alike)
        if len(design) > _MOST_VARYING:
            raise RungError(
                f"{len(design)} effects vary with {name!r}; the limit is {_MOST_VARYING}. For a "
                f"column of many categories, write (1 | {name}:column) instead."
            )
        if len(design):
            yield Grouping(name, sources, keys[np.lexsort(keys.T[::-1])], design)
