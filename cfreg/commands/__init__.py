"""Says what each command does, from top to bottom.

The command line and the Python API both call these modules. Start with `run_bench` in `bench.py`.
"""
