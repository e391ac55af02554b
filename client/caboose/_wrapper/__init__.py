"""What `caboose run` becomes. It is a client, and stays as light as one.

    front             has the pid that the user or the scheduler knows. It waits, and reports its signals.
    `- recorder       passes the output and those signals on, and stores the output and the exit status.
       |- command
       `- standby     a shell that takes over the passing on of output when the recorder is gone.

So the command outlives either process, and can still print. `command` starts them, `output` passes the
output on, `screen` and `console` turn it into lines, and `runs` stores those.
"""
