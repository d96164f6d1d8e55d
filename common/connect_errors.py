"""Says why a connection could not be opened."""

import aiohttp


def describe(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "")
        return f"its certificate is not trusted: {why}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"{error.host} is not found in DNS"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"{error.host} does not speak TLS on port {error.port}"
    return f"nothing takes connections at {error.host} port {error.port}"
