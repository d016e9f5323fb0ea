"""A table of feature info from one pass over a file. `profile.py` is the way in."""
