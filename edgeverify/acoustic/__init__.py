"""Acoustic encoding, embedding pooling and Viterbi alignment."""
