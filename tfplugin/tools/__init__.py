"""Commands for those who install, document or release a provider."""
