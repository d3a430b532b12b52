"""Which model tries next. Decisions only: nothing here reads the store or runs anything."""
