"""Turns leaderboards into tables, plots and the HTML page, without importing torch.

Start with `render` in `formats.py`, which turns a `Report` into the format that a user names.
Scores and ranks come from `cfreg.results`. What only a table or a plot shows, such as the tests of
`--against`, is worked out here.
"""
