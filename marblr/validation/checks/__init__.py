"""Checks that the exact references are right. Each can be pointed at any sampler."""
