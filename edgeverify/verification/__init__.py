"""Streaming verification: first-pass scoring, score fusion and decisions. No I/O and no clock."""
