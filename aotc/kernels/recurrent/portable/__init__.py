"""The C that builds for any core."""
