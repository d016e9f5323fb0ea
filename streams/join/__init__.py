"""The label join: instances wait for their labels, and labels for their instances."""
