"""Stubs of the functions that `publish` makes, written by test/python/signatures.py."""
