"""A model as one binary image for a slot in flash, which firmware checks and then calls."""
