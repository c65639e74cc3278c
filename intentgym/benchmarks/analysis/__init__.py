"""Statistics and tables, computed from a table of episodes."""
