"""Downloading, identifying, selecting and removing embedding models."""
