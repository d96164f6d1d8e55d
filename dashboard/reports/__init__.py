"""The reports: each agent over a week, a month or a range of days. Nodes render them on threads."""
