"""The machine's ratings of the clips that the person never heard."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

from streamer.crm.ccc import ccc
from streamer.learning.cooperative.survey import Survey
from streamer.units import Floats

PENALTIES = np.logspace(1, 4.5, 15)
OUTLIER_SD = 5


def rate_all(survey: Survey, ratings: Floats) -> tuple[Floats, list[float]]:
    """Values for every clip, by ridge regression on `ratings` (clips, 2), NaN where unrated.

    Also each dimension's CCC with the person, where each rating is left out of its prediction.
    """
    features = scale(np.hstack([survey.features, survey.guesses]).astype(float))
    features = features.clip(-OUTLIER_SD, OUTLIER_SD)
    rated = np.isfinite(ratings[:, 0])
    values, agreement = [], []
    for given in ratings[rated].T:
        # With a scorer, the stored results are the left-out predictions, not their errors.
        ridge = RidgeCV(PENALTIES, scoring="neg_mean_squared_error", store_cv_results=True)
        ridge.fit(features[rated], given)
        left_out = ridge.cv_results_[:, PENALTIES.searchsorted(ridge.alpha_)]
        values.append(ridge.predict(features))
        agreement.append(ccc(left_out, given))
    return np.clip(np.transpose(values), -1, 1), agreement
