"""Fast filters of either family, measured against an exact reference."""
