"""Defines what each kind of step computes.

`actions.py` describes the steps and imports no torch, so that the main process can plan them. The
other files run in a worker. `execute.py` takes a job and calls its action's function, which is in
`tasks.py`, `cues.py`, `plugins.py` or `scoring.py` and reads its inputs through `context.py`.
"""
