"""Builds the wheels. None of this is installed."""
