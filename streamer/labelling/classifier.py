"""The paper's classifier: a linear SVM on even classes, with Platt's probabilities.

A labelled set is an array of `counts`, of shape (instances, 2): how many times each instance
is in the set as class 0 and as class 1. So it can be there twice, even under both labels.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from streamer.units import Floats, Ints

COMPLEXITY = 0.05


@dataclass(frozen=True)
class Classifier:
    weights: Floats
    bias: float
    sigmoid: tuple[float, float]  # −A and −B of equation 3

    def predict(self, features: Floats) -> tuple[Ints, Floats]:
        """Each instance's class by equation 2, and the confidence |P0 − P1| of equation 4.

        The class is the SVM's own. The sigmoid's midpoint is a poor threshold once the labelled
        set is no longer a random sample.
        """
        distances = features @ self.weights + self.bias
        slope, offset = self.sigmoid
        return (distances > 0).astype(int), np.abs(1 - 2 * expit(slope * distances + offset))


def normalise(features: Floats, pool: Floats) -> Floats:
    """Scale each feature to a range of 1 over the pool, around the pool's mean.

    The SMO of the paper leaves its bias free, while liblinear penalises it. Centring keeps the
    bias small, and makes liblinear converge in fewer passes.
    """
    span = np.ptp(pool, axis=0).astype(float)
    scaled: Floats = (features - pool.mean(axis=0, dtype=float)) / np.where(span > 0, span, 1)
    return scaled


def train(features: Floats, counts: Ints, rng: np.random.Generator) -> Classifier:
    """Fit to a labelled set that has both classes."""
    from sklearn import config_context  # takes seconds, which `label` by default never needs
    from sklearn.svm import LinearSVC

    counts = upsample(counts, rng)
    rows, classes = np.nonzero(counts)
    # A weight of n gives the same objective as n copies, with fewer rows to solve for.
    x, copies = features[rows], counts[rows, classes]
    svm = LinearSVC(C=COMPLEXITY, loss="hinge", tol=0.1, random_state=0)  # liblinear's own tol
    with config_context(assume_finite=True, skip_parameter_validation=True):
        svm.fit(x, classes, sample_weight=copies)
    weights, bias = svm.coef_[0], svm.intercept_[0]
    return Classifier(weights, bias, fit_sigmoid(x @ weights + bias, classes, copies))


def upsample(counts: Ints, rng: np.random.Generator) -> Ints:
    """Repeat the smaller class whole as often as fits, then a random part of it, until even."""
    totals = counts.sum(axis=0)
    smaller = totals.argmin()
    repeats, rest = divmod(totals.max(), totals.min())
    members = np.repeat(np.arange(len(counts)), counts[:, smaller])
    even = counts.copy()
    even[:, smaller] *= repeats
    np.add.at(even[:, smaller], rng.choice(members, rest, replace=False), 1)
    return even


def fit_sigmoid(distances: Floats, classes: Ints, copies: Ints) -> tuple[float, float]:
    """Platt scaling. His soft targets keep the slope finite on separable data."""
    from scipy.optimize import minimize

    zeros, ones = np.bincount(classes, copies)
    targets = np.where(classes, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    design = np.column_stack([distances, np.ones(len(distances))])
    shares = copies / copies.sum()

    def cross_entropy(parameters: Floats) -> tuple[float, Floats]:
        logits = design @ parameters
        loss = shares @ (np.logaddexp(0, logits) - targets * logits)
        return loss, (shares * (expit(logits) - targets)) @ design

    slope, offset = minimize(cross_entropy, [1.0, 0.0], jac=True, method="L-BFGS-B").x
    return slope, offset


def uar(truth: Ints, predicted: Ints) -> float:
    """Unweighted average recall: the mean of the two classes' recalls."""
    return float(np.mean([np.mean(predicted[truth == label] == label) for label in (0, 1)]))
