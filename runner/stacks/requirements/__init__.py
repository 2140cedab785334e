"""A project's own list of packages, in whichever file it keeps that."""
