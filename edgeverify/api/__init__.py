"""The parts of the public Python interface that combine several packages. See docs/python.md."""
