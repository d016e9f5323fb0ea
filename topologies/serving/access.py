"""Who may ask: no web page, and beyond this machine only those who have the token."""

import hashlib
import hmac

from aiohttp import web
from pydantic import SecretStr

from streams.base.errors import RiparianError
from topologies.runtime.allowed_hosts import is_allowed, is_loopback
from topologies.serving.refusals import RequestError
from topologies.settings.security import variable


class Access:
    def __init__(self, bind: str, public_name: str | None, token: SecretStr | None) -> None:
        if token is None and not is_loopback(bind):
            raise RiparianError(
                f'"{bind}" is not a loopback address, so others could ask the model. '
                f"Set {variable('serve_token')} to a long random text, which they must then send."
            )
        self.bind, self._public_name = bind, public_name
        self._digest = _digest_of(token.get_secret_value()) if token else None

    @property
    def needs_token(self) -> bool:
        return self._digest is not None

    def check(self, request: web.Request, is_probe: bool) -> None:
        """A load balancer's probe needs no token."""
        headers, reached_at = request.headers, request.get_extra_info("sockname", [""])[0]
        if not is_allowed(headers.get("Host"), self.bind, reached_at, self._public_name):
            advice = "ask by address or as localhost, or give this name as --allowed-host"
            raise RequestError(403, "bad_host", f"the Host header is not allowed: {advice}")
        # A page may post anywhere without asking first, but its browser then always says so.
        if "Origin" in headers:
            raise RequestError(403, "cross_site", "it has an Origin header, as a web page's has")
        if self._digest and not is_probe:
            scheme, _, token = headers.get("Authorization", "").partition(" ")
            is_right = hmac.compare_digest(_digest_of(token.strip()), self._digest)
            if not (is_right and scheme.lower() == "bearer"):
                reason = 'send the server\'s token as "Authorization: Bearer TOKEN"'
                raise RequestError(401, "bad_token", reason)


def _digest_of(token: str) -> bytes:
    """Digests have one length, so comparing them does not tell the token's."""
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()
