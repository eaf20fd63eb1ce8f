"""Turns a log and its scores into means, intervals, scores and ranks. It draws nothing.

Read in this order: `statistics`, `cells`, `score`, `task`, `leaderboard`. The modules `columns` and
`per_image` then select from a leaderboard what reports show.
"""
