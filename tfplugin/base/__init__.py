"""Values, their encodings, errors and logs."""
