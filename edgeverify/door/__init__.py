"""The door state machine and lockout policy. Performs no I/O and reads no clock."""
