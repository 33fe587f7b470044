"""Quantiles of Student's t. SciPy has them, but importing it takes a quarter of the time that a report may take.

With t = sqrt(df) * tan(angle), the density of the angle is proportional to cos(angle) ** (df - 1). That is
smooth, so a short quadrature gives its area, and Newton's method finds the angle that encloses the area wanted.
"""

from functools import cache
from math import atan, cos, exp, lgamma, pi, sqrt, tan
from statistics import NormalDist

import numpy as np
from numpy.polynomial.legendre import leggauss

NODES, WEIGHTS = leggauss(48)  # on -1 to 1
LAST_STEP = 1e-7  # radians. The error that it leaves is about its square


@cache
def compute_t_quantile(degrees_of_freedom: float, alpha: float) -> float:
    """How many standard errors an interval reaches on each side, if it is to miss with the chance `alpha`."""
    whole_area = sqrt(pi) * exp(lgamma(degrees_of_freedom / 2) - lgamma((degrees_of_freedom + 1) / 2))
    # Start from the normal quantile, which is always the smaller.
    angle, step = atan(-NormalDist().inv_cdf(alpha / 2) / sqrt(degrees_of_freedom)), 1.0
    while step > LAST_STEP:  # the area is concave in the angle, so each step falls short
        area = angle * float(WEIGHTS @ np.cos(angle * NODES) ** (degrees_of_freedom - 1))
        step = ((1 - alpha) * whole_area - area) / (2 * cos(angle) ** (degrees_of_freedom - 1))
        angle += step
    return sqrt(degrees_of_freedom) * tan(angle)
