"""The exact references. None takes anything from a fast filter."""
