"""Spectra, MFCCs, CMVN, voice activity detection, endpointing and the streaming network runtime."""
