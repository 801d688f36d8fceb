"""From files, frames, text and textures to dyads. ``inputs.as_table`` is the way in."""
