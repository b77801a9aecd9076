"""Living as a CLI's child: the launch, the gRPC server and the end."""
