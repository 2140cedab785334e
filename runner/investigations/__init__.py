"""The questions that trials answer. Each is a function that asks a scheduler for its trials."""
