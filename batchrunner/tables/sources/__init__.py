"""Key tables in: files as people really save them, queries and Python objects."""
