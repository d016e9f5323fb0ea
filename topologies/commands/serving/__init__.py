"""The command that answers requests."""
