"""The work behind `offload bench`. It uses the public API, as any program would."""
