"""From a stack to an image or an environment in which trials can run."""
