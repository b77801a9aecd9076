"""Carries out each RPC with plain Python values: builds the `ctx`, calls the handler, and checks its result."""
