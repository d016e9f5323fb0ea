"""k-means in rounds: a controller asks, and partition workers answer from their points."""
