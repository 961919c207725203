"""Answers a fit's requests from the training rows."""
