"""What each kind of directive does, from its keywords to the operations that it issues."""
