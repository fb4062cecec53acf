"""From a planned model to its C source, header and manifest."""
