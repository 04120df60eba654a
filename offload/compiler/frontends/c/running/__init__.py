"""Calls a build: checks the arguments, and serves the requests of the compiled code."""
