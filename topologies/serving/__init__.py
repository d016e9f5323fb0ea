"""`riparian serve`: predictions over HTTP, from a model file or a live model."""
