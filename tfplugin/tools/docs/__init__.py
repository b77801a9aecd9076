"""Generates the reference pages from the models, in Markdown and in the layout of the Terraform registry."""
