"""The built-in survival families by name, for help, refusals and colours as much as for the models."""

STANDARD_FAMILIES = ("exponential", "weibull", "gamma", "lognormal", "loglogistic", "gompertz", "gengamma")
FLEXIBLE_FAMILIES = ("piecewise", "weibull-mixture")
CURE_SUFFIX = "-cure"
SPLINE_SCALES = ("hazard", "odds")
MOST_KNOTS = 5
SPLINE_FAMILIES = {
    f"spline-{scale}-{knots}": (knots, scale) for scale in SPLINE_SCALES for knots in range(1, MOST_KNOTS + 1)
}
NAMED_FAMILIES = (*STANDARD_FAMILIES, *FLEXIBLE_FAMILIES, *SPLINE_FAMILIES)
