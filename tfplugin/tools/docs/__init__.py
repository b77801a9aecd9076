"""Reference pages in Markdown, from the same models that make the schema, laid out as the Terraform registry's are."""
