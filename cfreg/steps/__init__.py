"""What workers compute.

`actions`, `facts` and `ids` describe steps, and import no torch; the rest runs them.
"""
