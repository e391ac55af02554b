"""Works out a run's attempts from its event files, so that every host gets the same answer.

openings  groups a rank's streams by the `init` that opened them
launches  groups the ranks' openings into launches
judging   says what a launch was: as it has declared, or else by the `guess`
history   puts these together: the attempts, and whose points and config stand
"""
