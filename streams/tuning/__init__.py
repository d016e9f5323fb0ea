"""Applying a table of feature info to an EasyRec pipeline config, as edits to its text."""
