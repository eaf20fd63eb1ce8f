"""Writes and opens run folders, and exchanges counterfactuals with methods that run elsewhere."""
