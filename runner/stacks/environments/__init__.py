"""Environments as users have them: installed, frozen, locked or saved in a snapshot."""
