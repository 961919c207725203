"""Advances a saved model by a new log, and encodes that log."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))  # a checkout works without being installed

from ctr_features.cli import job

job(command="update")
