"""Operators whose samples move by learnt offsets."""
