from channels.db import database_sync_to_async


def off_loop(function, *arguments):
    """Runs database code on a thread of its own, so that the test's servers go on answering."""
    return database_sync_to_async(function, thread_sensitive=False)(*arguments)
