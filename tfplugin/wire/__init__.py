"""Plugin protocol 6. The only package that knows protobuf."""
