"""Find structure in unlabelled data, with models that can be read, changed and checked."""

__version__ = "0.1.0"
