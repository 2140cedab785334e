"""One module for each format. Each has a `render` that takes any document."""
