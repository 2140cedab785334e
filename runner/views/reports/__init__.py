"""Stored results as one document, and as JUnit XML."""
