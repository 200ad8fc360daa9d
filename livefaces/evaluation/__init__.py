"""Accuracy evaluation on labelled photos, pairwise verification, and figures that explain a match."""
