"""Arranges SQL expressions into a plan whose generated code stays fast."""
