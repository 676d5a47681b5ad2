"""Keeps downloads away from the network that the workers sit in. URLs in a crawl are written by strangers."""

from __future__ import annotations

import asyncio
import errno
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal", ".localdomain", ".home.arpa")


class PrivateAddressError(OSError):
    """A connection was about to be made to an address that is not public."""

    def __init__(self) -> None:
        # Always the same text: when every address of a name fails alike, aiohttp passes the error on unchanged.
        super().__init__(errno.EACCES, "not a public address")


def is_public(address: str) -> bool:
    """Whether an IP address is on the public internet. An IPv4 address carried inside IPv6 is judged as itself."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        carried = IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if carried is None:
            return ip.is_global and ip in _GLOBAL_UNICAST
        ip = carried
    return ip.is_global and not ip.is_multicast


def public_socket(address_info: tuple[Any, ...]) -> socket.socket:
    """A socket factory. It sees the very address dialled, so a name cannot change its answer after the check."""
    family, kind, protocol, _, address = address_info
    if not is_public(address[0]):
        raise PrivateAddressError
    return socket.socket(family, kind, protocol)


def looks_private(host: str) -> bool:
    """Judge a host by its spelling alone: an address in any notation, or a name that only a local network has."""
    host = host.lower().rstrip(".")
    try:
        return not is_public(host if ":" in host else socket.inet_ntoa(socket.inet_aton(host)))
    except (OSError, ValueError):
        return "." not in host or host.endswith(_LOCAL_SUFFIXES)


async def is_private_host(host: str) -> bool:
    """Judge a host that a proxy will dial for us."""
    if looks_private(host):
        return True
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return False  # Behind a proxy, it is common that only the proxy can resolve public names.
    return not all(is_public(str(address[0])) for *_, address in found)
