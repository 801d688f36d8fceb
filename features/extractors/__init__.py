"""From pixels to attributed features."""
