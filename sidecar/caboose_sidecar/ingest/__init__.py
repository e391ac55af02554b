"""Takes records from journals to event files, exactly once.

The `server` owns the socket, and hands each message to the worker of its directory. The whole way of a batch
is `DirectoryWorker._receive`: check, encode, append, acknowledge. `spool_watch` and `adoption` bring the
journals of dead processes the same way, and `recorders` write the daemon's own records beside them.

A directory, with its files and its streams, belongs to the thread of the `pool` that has its turn. So a slow
directory holds up no other. `Intake.lock` guards the little that workers share, and is never held during a
call to a file system. The server's thread touches no log file, and `questions` asks the index on its own.
"""
