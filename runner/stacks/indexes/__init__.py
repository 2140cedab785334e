"""Reaching the indexes and mirrors that packages come from, with the user's logins and proxy."""
