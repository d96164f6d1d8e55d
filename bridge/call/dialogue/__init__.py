"""The conversation in the call's core: turns, responses, tools and the transcript."""
