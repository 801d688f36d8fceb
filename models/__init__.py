"""What is believed: Pyro programs, their distributions and their priors."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so a grammar needs no pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
