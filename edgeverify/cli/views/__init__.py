"""Text, JSON and terminal output."""
