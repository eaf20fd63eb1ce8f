"""Suites are frozen benchmarks: their files, their fixed protocol, and their submissions.

`suite` opens one and gives its files to a run. `submission` defines the file of one row's answers,
and `board` joins such files into a leaderboard. `screen` looks for rows that attack a suite's
judges.
"""
