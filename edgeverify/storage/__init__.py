"""Model, calibration, profile, archive and lockout files, and their migrations."""
