"""Privacy blur: the regions of each frame that must be hidden."""
