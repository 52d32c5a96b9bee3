"""The exact references. None shares code with the compiled recursion."""
