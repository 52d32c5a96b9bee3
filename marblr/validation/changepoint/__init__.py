"""How far the changepoint filters are from exact inference, and published experiments."""
