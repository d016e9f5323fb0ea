"""Noticing a sudden change in the input, the scores or the labels of a model."""
