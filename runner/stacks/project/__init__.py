"""What a user's project holds: its files, and the packages that it asks for."""
