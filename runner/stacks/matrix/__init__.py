"""The matrix file: its keys, and the stacks and workloads that they make."""
