"""`rung demo`."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from rung.cli.arguments import check_output
from rung.cli.messages import show, show_findings, show_frame
from rung.estimators.base import Classifier
from rung.estimators.hme import OrdinalHME
from rung.estimators.mars import OrdinalMARS
from rung.estimators.stack import OrdinalStack
from rung.report.page import write_report

ORDER = ["slow", "moderate", "fast"]


def run(page: Path) -> None:
    check_output(page)
    x, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    y = pd.qcut(progression, len(ORDER), labels=ORDER).astype(str).rename("progression")
    x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)
    story = (
        f"The diabetes data of Efron and others (2004), with a year's progression cut into thirds: "
        f"{len(y_train)} patients to fit, and {len(y_test)} held out."
    )
    show(f"{story}\n")
    stack = OrdinalStack(order=ORDER, random_state=0)
    models: dict[str, Classifier | DummyClassifier] = {
        "baseline": DummyClassifier(),
        "hme": OrdinalHME(order=ORDER, random_state=0),
        "mars": OrdinalMARS(order=ORDER, random_state=0),
        "stack": stack,
    }
    scores = [
        (
            name,
            1 - model.fit(x_train, y_train).score(x_test, y_test),
            log_loss(y_test, model.predict_proba(x_test)),
        )
        for name, model in models.items()
    ]
    show_frame(pd.DataFrame(scores, columns=["model", "held-out error", "held-out log loss"]))
    show("\nThe stack on five held-out patients, with 90% intervals:")
    show_frame(_readable(stack.predict_table(x_test[:5]), np.asarray(y_test[:5])))
    show_findings(write_report(stack, x_test, y_test, page, notes=[story]), page)


def _readable(table: pd.DataFrame, truth: np.ndarray) -> pd.DataFrame:
    columns = {"truth": truth, "prediction": table["prediction"]}
    for label in ORDER:
        figures = table[[f"p_{label}", f"low_{label}", f"high_{label}"]].to_numpy()
        columns[label] = ["{:.2f} ({:.2f}-{:.2f})".format(*row) for row in figures]
    return pd.DataFrame(columns)
