"""Who may use the gateway, by the rules of `lockstep serve`. Nothing here needs Ray."""

import hashlib
import hmac
import re
from collections.abc import Mapping, Sequence

from ._cluster import is_loopback


class Refusal(Exception):
    """A request that the gateway answers by itself, with this status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _host_name(host: str) -> str:
    """Without its port, and without the brackets around an IPv6 address."""
    match = re.fullmatch(r"\[(.*)\](?::\d*)?|([^:]*):\d*", host)
    return (match[1] or match[2] or "" if match else host).lower()


class Access:
    """Checks a request's Host, Origin and API key."""

    def __init__(self, api_keys: Sequence[str], allowed_hosts: Sequence[str]) -> None:
        # An unset secret gives an empty key, which every request without a key would match.
        if not all(key.strip() for key in api_keys):
            raise ValueError("an API key is empty; give a key, or leave api_keys out")
        self._key_digests = [hashlib.sha256(key.strip().encode()).hexdigest() for key in api_keys]
        self._allowed_hosts = {_host_name(host) for host in allowed_hosts}

    def admit(self, path: str, headers: Mapping[str, str], local_address: str | None) -> str:
        """Returns the request's tenant, which is empty without a key, or raises a Refusal.

        `headers` have names in lower case. `local_address` is the one that the client connected
        to, if it is known.
        """
        host = headers.get("host", "")
        if self._allowed_hosts or local_address is None or is_loopback(local_address):
            self._check_host(_host_name(host))
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            raise Refusal(403, "requests from other sites' pages are refused")
        return self._find_tenant(headers) if self._key_digests and path != "/health" else ""

    def _check_host(self, name: str) -> None:
        """A web site can point its own name at 127.0.0.1, but its requests carry that name."""
        if name and not is_loopback(name) and self._allowed_hosts.isdisjoint(["*", name]):
            raise Refusal(403, "the Host header is not among the allowed hosts")

    def _find_tenant(self, headers: Mapping[str, str]) -> str:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        key = token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        digest = hashlib.sha256(key.encode("latin-1")).hexdigest()
        if not any(hmac.compare_digest(digest, known) for known in self._key_digests):
            raise Refusal(401, "the API key is missing or wrong")
        return digest
