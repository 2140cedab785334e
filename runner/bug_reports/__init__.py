"""Reading a bug report, by rules. Nothing in it is run or fetched."""
