"""The admin pages for rules, destinations and silences. A node serves them."""

from alerts.admin import destinations, rules, silences

__all__ = ["destinations", "rules", "silences"]
