"""Stored results as a page, as Markdown and as JUnit XML. Each module has a `render`."""
