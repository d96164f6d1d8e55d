"""Carries calls between Twilio and the Realtime API, and reports records to a sink."""
