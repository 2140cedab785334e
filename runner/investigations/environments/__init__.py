"""Finding which of the differences between two environments brings a failure on."""
