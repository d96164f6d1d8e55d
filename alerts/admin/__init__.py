from alerts.admin import destinations, rules, silences

__all__ = ["destinations", "rules", "silences"]
