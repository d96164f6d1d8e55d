"""The pages, their live feed, and the API."""
