"""The filters of the literature, each in plain NumPy and following the `Filter` protocol."""
