"""Models with a linear score: the proportional-odds model and its kin, and multinomial regression.

`model.py` and `multinomial.py` each give a likelihood. `fit.py` turns either into a posterior, and
`groups.py` does so with an intercept for each group.
"""
