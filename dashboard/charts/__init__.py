"""The Altair charts: a module for each page, and the styles and layout that they share."""
