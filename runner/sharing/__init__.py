"""Passing known-good stacks on, with the trials that speak for them."""
