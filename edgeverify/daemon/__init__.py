"""The door daemon: its main loop, and the adapters between the state machine and I/O."""
