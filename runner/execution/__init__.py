"""Running trials. `scheduler` is the way in, and `variant` says what a trial runs in."""
