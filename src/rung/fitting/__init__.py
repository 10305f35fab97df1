"""From a table and an estimator's options to a `Fitted`. Start with `fit.py`."""
