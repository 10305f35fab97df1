"""90% prediction sets beside those of MAPIE around tuned LightGBM."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import contestants, datasets, peers
from benchmarks.runner import Job, Result

COVERAGE, FEWEST_ROWS = 0.9, 500
PEER = "mapie"


def work(data: Path, job: Job) -> Result:
    warnings.simplefilter("ignore")
    split, ordered = datasets.load(data, job.set, job.partition), "nominal/" not in job.set
    if job.model == PEER:
        classes, inside = _mapie(split)
    else:
        name = "stack" if ordered else "unordered-stack"
        model = contestants.build(name, split.n_classes, job.partition)
        classes = model.fit(split.x_train, split.y_train).classes_
        inside = model.predict_set(split.x_test, COVERAGE)
    sizes = inside.sum(axis=1)
    return {
        "coverage": float(100 * np.mean((inside & (classes == split.y_test[:, None])).any(axis=1))),
        "size": float(sizes.mean()),
        "size_if_never_empty": float(np.maximum(sizes, 1).mean()),
    }


def _mapie(split: datasets.Split) -> tuple[np.ndarray, np.ndarray]:
    """Its cross-conformal sets by the score that makes them smallest, at the tuned settings."""
    from lightgbm import LGBMClassifier
    from mapie.classification import CrossConformalClassifier
    from sklearn.model_selection import StratifiedKFold

    coded = pd.get_dummies(pd.concat([split.x_train, split.x_test])).to_numpy(float)
    x, new = np.split(coded, [len(split.y_train)])
    classes, y = np.unique(split.y_train, return_inverse=True)
    booster = peers.TunedLightGBM().fit(x, y).booster_
    tuned = ("learning_rate", "num_leaves", "min_data_in_leaf", "feature_fraction")
    settings = {name: booster.params[name] for name in tuned}
    peer = LGBMClassifier(
        n_estimators=booster.current_iteration(), verbose=-1, n_jobs=1, **settings
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    sets = CrossConformalClassifier(peer, COVERAGE, "lac", cv=folds).fit_conformalize(x, y)
    return classes, sets.predict_set(new)[1][:, :, 0]
