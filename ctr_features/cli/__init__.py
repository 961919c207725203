"""The command line."""

from ctr_features.cli.commands import job, main, program

__all__ = ["job", "main", "program"]
