"""Feature extraction, scoring and match decisions. This package uses no files, clocks or threads."""
