"""Which of a photo's candidates are objects, and of which category."""
