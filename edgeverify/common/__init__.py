"""Constants, types, errors and file utilities shared by all packages; imports no numpy."""
