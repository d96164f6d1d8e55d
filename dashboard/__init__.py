"""The web pages, their live updates, and the API. Every node serves them."""
