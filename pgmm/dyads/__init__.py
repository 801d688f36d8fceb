"""The dyadic estimators, their files, and segmentation."""
