"""The built-in survival families by name, for help, refusals and colours as much as for the models."""

STANDARD_FAMILIES = ("exponential", "weibull", "gamma", "lognormal", "loglogistic", "gompertz", "gengamma")
FLEXIBLE_FAMILIES = ("piecewise", "weibull-mixture")
CURE_SUFFIX = "-cure"
