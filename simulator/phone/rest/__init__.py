"""The stand-in for Twilio's REST API."""
