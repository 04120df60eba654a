"""Finds the mistakes in a project's directives."""
