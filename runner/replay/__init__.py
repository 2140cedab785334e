"""Writing a script that calls one operator alone, and making that call smaller. It runs nothing."""
