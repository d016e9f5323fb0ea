"""The names by which a port may be asked for, against DNS rebinding.

Any web site can point a name of its own at 127.0.0.1, and its scripts may then read what answers
there. It cannot do that with an address, or with a name that the public DNS does not hand out.
"""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

# Kubernetes' services, and the domains that are set aside for private networks.
_PRIVATE_DOMAINS = (".svc", ".local", ".internal", ".home.arpa")
_REFUSAL = "Ask for this worker by its address or as localhost, or give this name as --web-host.\n"


def host_check(bind: str, web_host: str | None) -> Middleware:
    """For every route. `web_host` is the worker's public name, if its operator has given one."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        reached_at = request.get_extra_info("sockname", [""])[0]
        if not is_allowed(request.headers.get("Host"), bind, reached_at, web_host):
            raise web.HTTPForbidden(text=_REFUSAL)
        return await handler(request)

    return check


@lru_cache(maxsize=64)
def is_allowed(host: str | None, bind: str, reached_at: str, web_host: str | None) -> bool:
    if not host:  # A load balancer's probe may send none, but a browser always does.
        return True
    if not (name := _name_in(host)):
        return False
    if name in ("localhost", _name_in(web_host or "")) or _address_of(name):
        return True
    if is_loopback(bind):
        return False
    if "." not in name or name.endswith(_PRIVATE_DOMAINS):
        return True
    # Scrapers and proxies on other machines may know the worker by any name. A port that Docker
    # publishes on loopback looks the same from here, and only `web_host` tells the two apart.
    return web_host is None and not is_loopback(reached_at)


def _name_in(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _address_of(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    address = _address_of(name)
    return address.is_loopback if address else name == "localhost"
