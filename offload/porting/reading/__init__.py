"""Finds the directives in a project's files, and the code around each."""
