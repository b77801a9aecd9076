"""Message classes, generated from proto/ when the package is built."""
