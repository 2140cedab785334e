"""What each command does between reading its flags and printing its result."""
