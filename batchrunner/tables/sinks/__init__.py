"""Tables out: a file, a folder of files, or a table in a database."""
