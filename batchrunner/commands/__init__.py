"""What can be asked of a job that has run. The command line and Python share it."""
