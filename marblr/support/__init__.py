"""Plumbing that every layer may use. It imports nothing else from marblr."""
