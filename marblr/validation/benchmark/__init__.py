"""Filters ranked against exact answers, over many simulated streams."""
