"""The way from a model to the text of its files, and the search for a fit."""
