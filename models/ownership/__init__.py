"""The lower layer of a grammar on dense features: who owns each token, and as which part."""
