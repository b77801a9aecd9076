"""The lowest layer: values and their encodings, errors, secrets and logging."""
