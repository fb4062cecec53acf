"""Maximum and average pools."""
