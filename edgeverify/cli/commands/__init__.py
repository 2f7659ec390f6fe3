"""One module for each command. Its `run_command` defines the options, and its docstring is the help text."""
