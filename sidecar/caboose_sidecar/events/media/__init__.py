"""Media in an event, whichever logger wrote it. `table` lists the kinds, and `kind` says what one is."""
