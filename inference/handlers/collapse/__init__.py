"""Summing out the classes of a table's pairs, rows or columns, at a temperature."""
