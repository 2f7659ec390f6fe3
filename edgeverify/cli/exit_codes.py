"""Process exit codes other than 0."""

EXIT_FAILURE = 1  # a reject, a door fault or a failed check
EXIT_ERROR = 2  # the command could not run
