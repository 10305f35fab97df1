"""The priors, which are fixed and weak. They are on the link's scale, for standardised inputs."""

from math import pi, sqrt

from rung.core.links import CLOGLOG, LOGIT, PROBIT

# Standard deviations of normal priors. A change of category counts as two standard deviations.
EFFECT_SD = 2.5
SCALE_SD = 0.5
# The levels' shares at the inputs' means have a Dirichlet prior, worth so many cases in all.
PRIOR_CASES = 3.0
# They are shares of logistic noise, whose SD is so many times that of each link's own.
TO_LOG_ODDS = {LOGIT: 1.0, PROBIT: pi / sqrt(3), CLOGLOG: sqrt(2)}
# Likewise in the model of an input with gaps: of its values' constants, and of its slopes.
INPUT_CONSTANT_SD = 100.0
INPUT_SLOPE_SD = 2.5
# The mean of the exponential prior of a group SD (Simpson and others, 2017).
GROUP_SD_MEAN = 1.0
# Of the prior of correlations (Lewandowski, Kurowicka and Joe, 2009).
LKJ_SHAPE = 2.0
