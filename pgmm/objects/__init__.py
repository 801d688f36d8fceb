"""Objects in everyday photos: a grammar above an ownership layer, for features on a grid."""
