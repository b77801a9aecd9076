"""The `machines` subcommand: lists machines that may be in no state, and deletes stray runners."""
