"""Reading YAML as text, with the line of each value for error messages."""
