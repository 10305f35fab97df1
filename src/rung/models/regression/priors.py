"""The priors, which are fixed and weak. They are on the link's scale, for standardised inputs."""

# Standard deviations of normal priors. A change of category counts as two standard deviations.
EFFECT_SD = 2.5
SCALE_SD = 0.5
CUT_SD = 10.0
# The mean of the exponential prior of a group SD (Simpson and others, 2017).
GROUP_SD_MEAN = 1.0
# Of the prior of correlations (Lewandowski, Kurowicka and Joe, 2009).
LKJ_SHAPE = 2.0
