"""Training, evaluation, the learner and the papers' studies."""
