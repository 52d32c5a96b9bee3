"""Filters and exact references for BLR and MarBLR."""
