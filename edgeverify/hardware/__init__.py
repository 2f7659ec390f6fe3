"""Hardware access: GPIO lines, the lock actuator and the system clock."""
