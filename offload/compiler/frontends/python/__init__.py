"""The front end for Python and NumPy. docs/compiler-internals.md describes its parts."""
