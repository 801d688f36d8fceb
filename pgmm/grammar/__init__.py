"""The estimator for objects in photos, and what surrounds it."""
