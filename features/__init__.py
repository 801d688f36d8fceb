"""Data in: photos to attributed features; tables, text and textures to dyads."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so reading a photo needs no pandas or numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
