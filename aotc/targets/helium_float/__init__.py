"""Float tiles for Helium, whose float instructions a chip may lack."""
