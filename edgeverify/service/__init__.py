"""Enrollment and verification against a profile store."""
