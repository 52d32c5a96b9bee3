"""What is assumed: streams, priors, likelihoods and simulators."""
