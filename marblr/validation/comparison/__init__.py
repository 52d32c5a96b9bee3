"""Fast filters for BLR and MarBLR, measured against an exact reference."""
