"""What commands do to a running model."""
