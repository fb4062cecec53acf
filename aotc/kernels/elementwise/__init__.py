"""Operators that compute each element by itself: additions, chains of formulas, and tables."""
