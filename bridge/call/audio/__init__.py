"""The audio in the call's core: what the caller hears, and what is kept to replay."""
