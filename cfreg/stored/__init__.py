"""Turns the outcomes of steps into a run folder."""
