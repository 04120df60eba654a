"""From text to a syntax tree: the preprocessor, the parser and the OpenMP reader."""
