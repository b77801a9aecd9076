"""Code that two or more resource families use."""
