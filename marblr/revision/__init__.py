"""Revising a risk model as its outcomes arrive."""
