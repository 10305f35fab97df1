"""Writing a fitted model as an ONNX file, which is first checked against the model itself.

`graph.py` has the file's inputs and outputs, `models.py` and `regression.py` the arithmetic of one
row, and `trial.py` the check. They are imported only when needed, since their libraries are an
extra.
"""

from importlib.util import find_spec

from rung.errors import RungError, listed, warn
from rung.fitted import Fitted
from rung.runtime.files import PathLike, atomic_write, check_writable
from rung.tables.personal import names_kept

TOLERANCE = 1e-4
# Whether these rest on their training rows depends on the table, so no one could rely on an export.
_REFUSED = ("OrdinalGP", "OrdinalSVM")
_MOST_BYTES = 2**31 - 1


def write_onnx(fitted: Fitted, path: PathLike) -> float:
    """Gives the largest difference in a probability that the check found."""
    check_writable(path)
    if fitted.name in _REFUSED:
        raise RungError(
            f"An {fitted.name} cannot be exported to ONNX. The stacks, the linear models, MARS, "
            "OrdinalHME and OrdinalRegression can: fit one of those."
        )
    if fitted.labels.continuous:
        raise RungError(
            "A model of a continuous outcome cannot be exported to ONNX, whose file gives the "
            "probabilities of labels. Cut the outcome into levels, and fit those."
        )
    if fitted.posterior.holds_rows:
        raise RungError(
            f"This {fitted.name} rests on training rows, which an ONNX file would give away. Fit "
            "it again with its default members and gates."
        )
    if absent := [name for name in ("ndonnx", "onnxruntime") if not find_spec(name)]:
        raise RungError(
            f"Exporting needs {listed(absent)}. Install the extra: pip install 'rung[onnx]'."
        )
    from rung.export import graph, trial

    model = graph.build(fitted)
    if model.ByteSize() > _MOST_BYTES:
        raise RungError(
            "This model is larger than 2 GiB, the limit of an ONNX file. Keep fewer draws."
        )
    content = model.SerializeToString()
    if not (gap := trial.largest_gap(fitted, content)) <= TOLERANCE:
        raise RungError(
            f"Nothing was written, since on made-up rows the export of this {fitted.name} differs "
            f"from it by {gap:.2g}. That is a fault in Rung; please report it."
        )
    with atomic_write(path) as file:
        file.write(content)
    for notice in names_kept(fitted.schema):
        warn(notice)
    return gap
