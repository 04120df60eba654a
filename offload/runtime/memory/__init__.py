"""Device, pinned and managed memory: the slabs, the limit, and bodies' temporaries."""
