"""Dynamic programming on second-order chains."""
