"""Resizing integer images by linear or cubic interpolation."""
