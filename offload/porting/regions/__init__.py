"""Turns the region of a directive into self-contained source for a C body."""
