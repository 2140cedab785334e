"""The stack that a project's own files declare: its locks, manifests, Dockerfile and notebooks."""
