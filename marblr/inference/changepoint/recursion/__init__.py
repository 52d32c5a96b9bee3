"""The compiled recursion over run lengths and models."""
