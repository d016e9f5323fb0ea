"""What processors exchange, and how it is written down."""
