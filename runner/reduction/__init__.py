"""Pure: making a program smaller, for as long as a test of it still holds."""
