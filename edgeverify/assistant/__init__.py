"""A Wyoming speech-to-text proxy that identifies the speaker. It imports only the public interface."""
