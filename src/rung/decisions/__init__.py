"""Reasons and drift of a `Fitted`. They need no scikit-learn, so `rung predict` starts quickly."""
