"""Pyro's optimisers and NUTS, in coordinates that suit each site."""
