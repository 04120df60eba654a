"""Bodies that do not run just once: in pieces with `split=`, or replayed with `graph=True`."""
