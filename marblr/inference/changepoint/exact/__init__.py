"""The exact references. Of the compiled recursion they use only `box_cox` and its empty record."""
