"""Bayesian prediction of categories, above all ordered ones, from tables.

Start with `OrdinalStack` for ordered labels and `StackClassifier` for unordered ones. Every model
is a scikit-learn classifier. `read_table` opens a CSV, Excel or Parquet file, `compare` scores
several models, and `write_report` writes a page about one. Scores are in `rung.metrics`, and
plots in `rung.plots`.

Examples
--------
>>> import rung
>>> X, y = [[1], [2], [3], [4], [5], [6]], ["low", "low", "mid", "mid", "high", "high"]
>>> model = rung.OrdinalLinear(order=["low", "mid", "high"], prior_scale=5).fit(X, y)
>>> model.predict([[0], [7]]).tolist()
['low', 'high']
"""

import lazy_loader

from rung.version import __version__ as __version__

# The names in __init__.pyi load on first use, so that `import rung` and `rung --help` stay quick.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("metrics", "plots", "__version__")]
