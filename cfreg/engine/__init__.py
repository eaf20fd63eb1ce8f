"""Runs steps from a cache or on workers. It knows nothing of counterfactuals or plugins.

Read `job.py` for the types, `engine.py` for the scheduling and `store.py` for the cache.
`workers.py`, `guard.py` and `cluster.py` run the processes, and `display.py` shows their progress.
"""
