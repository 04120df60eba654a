"""Compiles bodies. docs/compiler-internals.md shows how the parts fit together."""
