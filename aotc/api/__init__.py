"""What the commands do. The package `aotc` exports the part of it that is public."""
