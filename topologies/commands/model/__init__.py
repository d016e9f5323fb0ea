"""`riparian model`: commands to a running model."""
