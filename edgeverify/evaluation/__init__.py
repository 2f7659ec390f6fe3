"""Trial sets, scoring, calibration fitting, metrics and speed measurement."""
