"""Find structure in unlabelled data, with models that can be read, changed and checked."""

import lazy_loader

from pgmm._version import VERSION

__version__ = VERSION

# The names in __init__.pyi are imported on first use: torch takes seconds, and --help should not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
