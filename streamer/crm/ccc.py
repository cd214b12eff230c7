"""How well two series agree."""

import numpy as np

from streamer.units import Floats

# CCC is 0/0 for two equal constants. This floor in its denominator makes that 0, "no evidence".
EPSILON = 1e-9


def ccc(x: Floats, y: Floats) -> float:
    """The concordance correlation coefficient (Lin 1989; Martinelli et al. 2016, equation 1).

        2 cov(x, y) / (var(x) + var(y) + (mean(x) − mean(y))²)

    Unlike Pearson's r, it punishes a difference of offset or scale:

    >>> x = np.array([-1.0, 0.0, 1.0])
    >>> [round(ccc(x, y), 2) for y in (x, -x, x + 1, x / 2, x * 0)]
    [1.0, -1.0, 0.57, 0.8, 0.0]
    """
    spread = x.var() + y.var() + (x.mean() - y.mean()) ** 2
    return float(2 * _covariance(x, y) / (spread + EPSILON))


def pearson(x: Floats, y: Floats) -> float:
    """Pearson's r, cov(x, y) / (sd(x) sd(y)), or 0 if either series is constant.

    >>> round(pearson(np.array([1.0, 2.0, 3.0]), np.array([10.0, 30.0, 50.0])), 2)
    1.0
    """
    return float(_covariance(x, y) / (x.std() * y.std() + EPSILON))


def _covariance(x: Floats, y: Floats) -> float:
    return float(np.mean((x - x.mean()) * (y - y.mean())))
