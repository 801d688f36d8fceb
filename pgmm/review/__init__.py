"""The server of the page in which people correct a run."""
