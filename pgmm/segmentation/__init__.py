"""Segmenting a picture by one-sided clustering of its textures and colours."""
