"""Pools on disk: the pool file, and what the learner has added to it."""
