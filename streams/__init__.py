"""The learning library: pure processors, events and file readers. It knows nothing of Kafka."""
