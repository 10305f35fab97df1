"""`rung demo`."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split

import rung
from rung.cli.messages import show, show_frame

ORDER = ["slow", "moderate", "fast"]


def run() -> None:
    x, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    y = pd.qcut(progression, len(ORDER), labels=ORDER).astype(str)
    x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)
    show(
        f"How fast does diabetes progress in a year: {' < '.join(ORDER)}?\n"
        f"Data of Efron and others (2004): {len(y_train)} patients to fit, {len(y_test)} held out.\n"
    )
    models = {
        "baseline": DummyClassifier(),
        "hme": rung.OrdinalHME(order=ORDER, random_state=0),
        "mars": rung.OrdinalMARS(order=ORDER, random_state=0),
    }
    scores = [
        {
            "model": name,
            "held-out error": 1
            - accuracy_score(y_test, model.fit(x_train, y_train).predict(x_test)),
            "held-out log loss": log_loss(y_test, model.predict_proba(x_test)),
        }
        for name, model in models.items()
    ]
    show_frame(pd.DataFrame(scores))
    show("\nFive held-out patients, with 90% intervals:")
    show_frame(_readable(models["mars"].predict_table(x_test[:5]), np.asarray(y_test[:5])))


def _readable(table: pd.DataFrame, truth: np.ndarray) -> pd.DataFrame:
    columns = {"truth": truth, "prediction": table["prediction"]}
    for label in ORDER:
        figures = table[[f"p_{label}", f"low_{label}", f"high_{label}"]].to_numpy()
        columns[label] = ["{:.2f} ({:.2f}-{:.2f})".format(*row) for row in figures]
    return pd.DataFrame(columns)
