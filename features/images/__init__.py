"""From files to pixels, and which photos are copies."""
