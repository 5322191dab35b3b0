"""Which addresses a task may make the backend fetch from."""

import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from insightseg_core.errors import InputError

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")


class AddressGuard:
    """Public addresses pass, and private ones only if the operator listed their host or network."""

    def __init__(self, allowed: Iterable[str]) -> None:
        self._names: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in allowed:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                self._names.add(entry.lower().rpartition("://")[2].rstrip("/"))

    def resolve(self, host: str, port: int) -> list[str]:
        """The host's addresses, all checked. Connect to these and not to the name, which may resolve anew."""
        found = list(dict.fromkeys(str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)))
        name = f"[{host}]" if ":" in host else host.lower()
        if not self._names & {name, f"{name}:{port}"} and not all(self._allows(ip_address(a)) for a in found):
            raise InputError(
                f"{name} is a private address; to fetch images from it, add {name}:{port} to INSIGHTSEG_ALLOWED_HOSTS "
                "for every server and worker"
            )
        return found

    def _allows(self, address: Address) -> bool:
        if isinstance(address, IPv6Address):  # several kinds of IPv6 address lead to an IPv4 one
            translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
            address = address.ipv4_mapped or address.sixtofour or translated or address
        public = address.is_global and not address.is_multicast and (address.version == 4 or address in _GLOBAL_UNICAST)
        return public or any(address in network for network in self._networks)
