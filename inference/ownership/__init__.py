"""Learning the ownership layer: its kinds of object, and their words and parts."""
