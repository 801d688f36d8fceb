"""Variable elimination, for any program whose discrete sites have a tractable sum."""
