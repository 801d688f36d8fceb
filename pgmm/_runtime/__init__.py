"""The lowest layer, open to all: errors, limits, the cache, kernels, and where work runs."""
