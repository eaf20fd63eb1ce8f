"""Frozen benchmarks: their files, their fixed protocol, and the submissions on their board."""
