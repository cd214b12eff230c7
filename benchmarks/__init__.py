"""Measurements that are too long or too noisy for the tests."""

import argparse
import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does, before NumPy loads


def add_corpora_option(parser: argparse.ArgumentParser) -> None:
    folder = os.environ.get("CORPORA")
    parser.add_argument(
        "--corpora",
        type=Path,
        default=folder,
        required=not folder,
        help="holds a folder for each public corpus (default: $CORPORA)",
    )
