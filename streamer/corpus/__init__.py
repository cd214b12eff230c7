"""Manifests, rating files and public corpora."""
