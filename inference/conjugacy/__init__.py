"""Finding the conjugate sites of any program, for exact M-steps and Gibbs sampling."""
