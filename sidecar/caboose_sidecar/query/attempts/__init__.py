"""Works out a run's attempts from its event files, so that every host gets the same answer.

openings  groups a rank's streams by the `init` that opened them
launches  groups the ranks' openings into launches
guess     says what a launch was, if its user has not
history   puts these together: the attempts, and whose points and config stand
"""
