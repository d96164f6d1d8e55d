"""The stand-in for Twilio and its callers."""
