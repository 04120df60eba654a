"""Writes each directive as a Python function."""
