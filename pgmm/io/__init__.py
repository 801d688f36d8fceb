"""Model files, pictures and data sets on disk."""
