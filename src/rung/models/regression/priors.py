"""The priors, which are fixed and weak. They are on the link's scale, for standardised inputs."""

# Standard deviations of normal priors. A change of category counts as two standard deviations.
EFFECT_SD = 2.5
SCALE_SD = 0.5
# The levels' shares have a Dirichlet prior, worth so many cases in all. They are averages over the
# groups and the numeric inputs, at the means of inputs that have only so few values.
PRIOR_CASES = 3.0
FEW_VALUES = 7
# The SDs in the model of an input with gaps: of its values' constants, and of its slopes.
INPUT_CONSTANT_SD = 100.0
INPUT_SLOPE_SD = 2.5
# The mean of the exponential prior of a group SD (Simpson and others, 2017).
GROUP_SD_MEAN = 1.0
# Of the prior of correlations (Lewandowski, Kurowicka and Joe, 2009).
LKJ_SHAPE = 2.0
