"""What a tree means: its names, types, effects and data flow."""
