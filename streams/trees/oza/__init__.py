"""The `oza` preset: the published BoostVHT algorithm."""
