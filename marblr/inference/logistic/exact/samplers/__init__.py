"""MCMC and sequential Monte Carlo, and the moves that they share."""
