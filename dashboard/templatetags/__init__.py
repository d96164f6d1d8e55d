"""The template library of the dashboard's pages, which a node renders."""
