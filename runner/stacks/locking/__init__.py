"""From a resolved stack to its lock: every file by name, version and hash."""
