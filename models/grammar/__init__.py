"""The Probabilistic Grammar-Markov Model."""
