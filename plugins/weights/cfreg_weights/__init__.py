"""Ready-trained networks for cfreg's default job.

`make weights` writes the files beside this one.
"""
