"""One call of the host, in plain values."""
