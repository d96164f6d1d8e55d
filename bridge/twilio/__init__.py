"""What is particular to Twilio: webhooks, TwiML, Media Streams and the REST API.

It runs in every node. The Celery worker and `doctor` also use the REST client.
"""
