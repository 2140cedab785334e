"""A workload as it is sent into a stack: its command line, its files and its project."""
