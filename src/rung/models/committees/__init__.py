"""Members of a stack that are fitted once for each fold, without that fold, and then averaged.

The same fits give the left-out scores, the prediction and its spread, so none is made twice.
"""
