"""Data types shared between layers; imports no numpy."""
