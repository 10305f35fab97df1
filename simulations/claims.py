"""Whether Rung's intervals, importances and left-out scores are what they claim to be."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

import rung
from simulations import Figures, effects
from simulations.worlds import SLOPES, World


def bands(
    model: Any, world: World, rng: np.random.Generator, n_averaged: int | None = None
) -> Figures:
    """How often one input's 90% bands hold the truth.

    The effect is averaged over the table or, which is quicker, over its first `n_averaged` rows.
    """
    study = world.study(rng)
    study.fit(model)
    name = str(rng.choice(SLOPES.index))
    x = study.x[:n_averaged]
    weight = None if study.weight is None else study.weight[:n_averaged]
    table = rung.effects(model, x, name, sample_weight=weight)
    curve = {
        value: np.average(world.proba(x.assign(**{name: value})), 0, weight)
        for value in table["value"].unique()
    }
    truth = [curve[row.value][row.level] for row in table.itertuples()]
    return {"bands cover": float(np.mean((table["low"] <= truth) & (truth <= table["high"])))}


def useless_inputs(model: Any, world: World, rng: np.random.Generator) -> Figures:
    """Whether any input without an effect is called clear."""
    study = world.study(rng)
    study.fit(model)
    clear = rung.importance(model, study.x, study.weight).set_index("input")["clear"]
    return {"a useless input is clear": float(clear[SLOPES.index[SLOPES == 0]].any())}


def useless_categories(model: Any, world: World, rng: np.random.Generator) -> Figures:
    """Whether a column of 30 categories that say nothing is called clear."""
    study = world.study(rng)
    study = study._replace(
        x=study.x.assign(town=pd.Categorical(rng.integers(30, size=len(study.y))))
    )
    study.fit(model)
    clear = rung.importance(model, study.x, study.weight).set_index("input")["clear"]
    return {"useless categories are clear": float(clear["town"])}


def odds_ratios(world: World, rng: np.random.Generator) -> Figures:
    """How often the 90% interval holds the true odds ratio of an input that matters."""
    study, figures = world.study(rng), {}
    alike = pd.factorize(study.x["a"])[0]  # In a table of counts, rows share their inputs.
    useless = pd.DataFrame(rng.normal(size=(len(alike), 15))[alike]).add_prefix("useless ")
    for name, x in (("as given", study.x), ("15 more inputs", study.x.join(useless))):
        model = rung.OrdinalLinear().fit(x, study.y, study.weight, study.groups)
        table = model.odds_ratios().set_index("input")[: len(SLOPES)]
        covered = (table["low"] <= np.exp(SLOPES)) & (np.exp(SLOPES) <= table["high"])
        figures[f"odds covered, {name}"] = float(covered[SLOPES != 0].mean())
    return figures


def many_levels(model: Any, n_levels: int, rng: np.random.Generator) -> Figures:
    """The slope of the predicted log odds of the upper levels, whose truth is 1."""
    study, rows = (
        effects.levels(n_levels, rng),
        pd.DataFrame({"arm": [0, 1] * 2, "x": [-1, -1, 1, 1]}),
    )
    draws = model.fit(study.x, study.y).sample_proba(rows)[..., model.classes_ >= n_levels // 2]
    slopes = logit(np.concatenate(draws).sum(axis=2)) @ [-1, -1, 1, 1] / 4
    low, high = np.quantile(slopes, [0.025, 0.975])
    return {"bias": float(slopes.mean() - 1), "95% interval covers": float(low <= 1 <= high)}


def left_out_bias(model: Any, world: World, rng: np.random.Generator) -> Figures:
    """The left-out log loss on noise, less the true one. Below 0 is optimistic.

    Each is taken against the loss of the true probabilities, which removes most of the luck.
    """
    study, new = world.study(rng, signal=0), World(2000, world.cuts).study(rng, signal=0)
    claimed = rung.leave_one_out(model, study.x, study.y, study.weight, study.groups).log_loss
    claimed += np.average(np.log(study.proba[0, study.y]), weights=study.weight)
    study.fit(model)
    # The true loss is an expectation for each row, so a few hundred rows give it closely.
    truth = new.proba[:300]
    p = model.predict_table(new.x[:300]).filter(regex="^p_").to_numpy()
    return {"bias": float(claimed - np.mean(np.sum(truth * np.log(truth / p), axis=1)))}


def many_categories(model: Any, n_levels: int, rng: np.random.Generator) -> Figures:
    """Test log loss with an input of `n_levels` categories, as it is and after target encoding."""
    n_rows = 5 * n_levels
    shares = 1 / np.sqrt(np.arange(1, n_levels + 1))
    codes = rng.choice(n_levels, n_rows + 3000, p=shares / shares.sum())
    x = pd.DataFrame({"number": rng.normal(size=len(codes)), "town": pd.Categorical(codes)})
    score = rng.normal(size=n_levels)[codes] + x["number"] + rng.logistic(size=len(codes))
    y, y_test = np.split(np.digitize(score, [-1.5, 0, 1.5]), [n_rows])
    train, test = x[:n_rows], x[n_rows:]
    pooled = log_loss(y_test, model.fit(train, y).predict_proba(test))
    encoder = TargetEncoder(target_type="continuous", cv=KFold(5))
    model.fit(train.assign(town=encoder.fit_transform(train[["town"]], y)), y)
    encoded = model.predict_proba(test.assign(town=encoder.transform(test[["town"]])))
    return {"pooled": pooled, "target encoding": log_loss(y_test, encoded)}
