"""Tools that install a provider, generate its reference pages, and package a release."""
