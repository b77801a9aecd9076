"""Converts between the protobuf messages of plugin protocol 6 and plain Python values. Nothing else uses protobuf."""
