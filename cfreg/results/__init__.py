"""A log and its scores in, standings out: statistics, scores, ranks and merging.

It draws nothing.
"""
