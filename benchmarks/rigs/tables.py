"""Prints tables in Markdown, a row at a time."""


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*columns):
    print()
    print_row(*columns)
    print("|---" * len(columns) + "|")
