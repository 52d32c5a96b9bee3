"""How far one posterior is from another: comparisons, checks, regret and experiments."""
