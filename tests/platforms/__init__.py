"""Runs the native tests against the libraries of other platforms."""
