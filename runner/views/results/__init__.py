"""One module for each kind of result, which makes its JSON and its document."""
