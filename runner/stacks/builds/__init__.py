"""The builds that exist, and which of them a request means."""
