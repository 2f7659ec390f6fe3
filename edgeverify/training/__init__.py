"""Training of the networks and the UBM from a speech corpus."""
