"""How it is computed: the handlers that sum out discrete sites, the methods, and pursuit."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so detection needs no scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
