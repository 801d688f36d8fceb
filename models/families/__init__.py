"""Groups of parameters, each with its distribution, prior, statistics and M-step."""
