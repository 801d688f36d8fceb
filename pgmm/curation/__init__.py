"""From a folder to a data set: one run, a page to correct it in, and the exports."""
