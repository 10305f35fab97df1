"""The reasons for single predictions."""

from typing import Any

import numpy as np

from rung.decisions.reasons import Reasoner
from rung.errors import RungError
from rung.estimators.pipelines import Explainable, Subject
from rung.helptext import documented
from rung.tables.frames import as_table, frame_like, joined_rows

BASELINE = "(baseline)"


@documented
def reasons(model: Explainable, X: Any, background: Any = None, label: Any = None) -> Any:
    """Splits each row's prediction into a baseline, and a Shapley contribution of each input.

    A row adds up to its expected rank, or to the probability of one `label`. A positive
    contribution is towards the last of the ordered labels, or towards that label. It says what the
    row's value does to the model's prediction, in place of the background's values. It is not a
    cause, and inputs that go together share credit.

    Up to six inputs, the contributions are exact. For more they come from sampled orders of the
    inputs, the same for every row, and still add up exactly.

    Parameters
    ----------
    $model
    $X
    $background
    $label

    Returns
    -------
    DataFrame
        The same kind of frame as `X`. `(baseline)` is the mean prediction over the background, and
        each input has a column under its own name.

    References
    ----------
    Lundberg and Lee (2017). A unified approach to interpreting model predictions.

    Examples
    --------
    $fitted
    $new
    >>> table = rung.reasons(model, new)
    >>> table["debt"].round().tolist(), table.sum(axis=1).round(1).tolist()
    ([-1.0, 1.0], [1.0, 3.0])
    >>> (rung.reasons(model, new, label="low")["debt"] > 0).tolist()
    [True, False]
    """
    reasoner, x = prepared(model, X, background, label)
    names = reasoner.fitted.schema.names
    if BASELINE in names:
        raise RungError(f"An input is called {BASELINE!r}, as the first column is. Rename it.")
    baseline, contributions = reasoner.figures(x, reasoner.fitted.proba(x))
    return frame_like(X, {BASELINE: baseline} | dict(zip(names, contributions.T, strict=True)))


def prepared(
    model: Explainable, X: Any, background: Any, label: Any
) -> tuple[Reasoner, np.ndarray]:
    """With the rows of `X` as it takes them."""
    subject = Subject.of(model)
    code = None if label is None else subject.fitted.labels.code_of(label, "label")
    x = subject.encode(X)
    if background is None:
        if subject.steps is not None:
            raise RungError(
                "A pipeline's last step keeps rows only as the steps made them. Give background: "
                "some typical rows with the columns of X, such as the training table."
            )
        return Reasoner(subject.fitted, None, code), x
    if not as_table(background).n_rows:
        raise RungError("background has no rows. Give some typical rows, or leave it out.")
    others = subject.encode(background)
    if subject.steps is None:
        return Reasoner(subject.fitted, others, code), x
    fitted, both = subject.over_given_columns(joined_rows(X, background), np.vstack([x, others]))
    return Reasoner(fitted, both[len(x) :], code), both[: len(x)]
