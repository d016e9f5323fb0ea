"""Kafka and Faust plumbing that knows nothing of any one app."""
