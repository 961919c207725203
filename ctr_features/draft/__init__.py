"""Drafts a recipe from a sample of a log, for `ctr-features init`."""
