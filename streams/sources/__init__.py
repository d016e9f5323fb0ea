"""Turning the records and files that users have into blocks of rows."""
