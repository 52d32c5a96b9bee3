"""Changepoint filters, and the exact references that they are judged by."""
