"""Symptoms that show only beside a reference: other numbers, more time, more memory."""
