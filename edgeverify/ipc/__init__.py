"""The daemon's control socket: messages, framing, client and server."""
