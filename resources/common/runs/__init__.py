"""The contract that runs of every kind share. docs/guides/runs.md states it for users."""
