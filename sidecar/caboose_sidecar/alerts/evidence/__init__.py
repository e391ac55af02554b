"""What a run has left in its event files, in the form in which the rules read it."""
