"""Take analysis, quality checks, word templates and the prompted enrollment session."""
