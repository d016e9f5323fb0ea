"""Boosted Vertical Hoeffding Trees: one aggregator and P local statistics processors."""
