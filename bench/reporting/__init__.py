"""Results as text: terminal tables, JSON, CSV, Markdown and the wording of recommendations."""
