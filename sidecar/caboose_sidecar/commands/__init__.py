"""What each command does. `cli` imports one only when it is run, so that the others cost nothing."""
