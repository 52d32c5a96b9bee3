"""The compiled Gaussian-mixture filter, which is behind every fast method."""
