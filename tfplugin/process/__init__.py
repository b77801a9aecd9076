"""The provider's process: its start, the gRPC server, and its exit."""
