"""Replies to columns, with no value changed."""
