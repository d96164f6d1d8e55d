"""A queue for a fixed number of places, in which strangers wait behind everybody else."""

import asyncio

# A request's ticket, which is done once the request has a place.
Ticket = asyncio.Future[None]


class Queue:
    """Gives out places in order of arrival, and to a stranger only while nobody else waits."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._served: set[Ticket] = set()
        # These are ordered sets, oldest first.
        self._known: dict[Ticket, None] = {}
        self._strangers: dict[Ticket, None] = {}

    def join(self, is_known: bool) -> Ticket:
        """Returns a ticket, which must be given to `leave` whether or not it gets a place."""
        ticket: Ticket = asyncio.get_running_loop().create_future()
        (self._known if is_known else self._strangers)[ticket] = None
        self._advance()
        return ticket

    def leave(self, ticket: Ticket) -> None:
        """Frees the ticket's place, or ends its wait. Leaving again does nothing."""
        self._served.discard(ticket)
        self._known.pop(ticket, None)
        self._strangers.pop(ticket, None)
        self._advance()

    def _advance(self) -> None:
        while len(self._served) < self._places and (waiting := self._known or self._strangers):
            ticket = next(iter(waiting))
            del waiting[ticket]
            self._served.add(ticket)
            ticket.set_result(None)
