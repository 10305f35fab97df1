"""Opening a model file as an estimator."""

from rung import modelfile
from rung.estimators.base import Classifier, restored
from rung.estimators.stack import CATALOGUE
from rung.helptext import documented
from rung.runtime.files import PathLike


@documented
def load(path: PathLike) -> Classifier:
    """Opens a model file of this or any earlier release. No code in the file is ever run.

    Parameters
    ----------
    path : path
        A file written by an estimator's `save`, or by `rung fit`.

    Returns
    -------
    estimator
        The fitted model, of the class that was saved.

    Raises
    ------
    RungError
        If the file is damaged, is not a model, or comes from a newer release.

    Examples
    --------
    $fitted
    >>> model.save("risk.rung")
    >>> rung.load("risk.rung")
    OrdinalLinear(order=['low', 'mid', 'high'], random_state=0)
    """
    saved = modelfile.read(path)
    return restored(CATALOGUE.classes[saved.recipe.estimator], saved)
