"""Pooling of boxes."""
