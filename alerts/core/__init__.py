"""The logic of alerts. It does no I/O, knows no Django and reads no clock."""
