"""The gallery of enrolled people: its storage, name validation, caches and model training."""
