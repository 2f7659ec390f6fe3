"""Audio input from files and microphones, as 16 kHz mono float32."""
