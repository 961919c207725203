"""Avazu's log to Wide&Deep vectors."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))  # a checkout works without being installed

from ctr_features.cli import job

job("avazu_wide_deep")
