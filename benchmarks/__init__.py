"""Benchmarks beside the peers. Run ``python -m benchmarks``; docs/speed.md gives the method."""
