"""Graph to Graph, always keeping every output bit."""
