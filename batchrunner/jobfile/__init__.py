"""From a job file, flags and keywords to jobs."""
