"""Filtering and smoothing on a grid, for one or two coefficients."""
