"""A camera's or a stream's address, and the form of it that may be shown."""

import re
from dataclasses import dataclass, field

from phasebake.runtime.errors import InputError, spell_choices

SCHEMES = ("rtsp", "rtsps", "http", "https")
_URL = re.compile(r"\s*(?P<scheme>[a-z][a-z0-9+.-]+):/+(?P<authority>[^/?#]*)(?P<rest>.*)", re.I | re.S)
_HOST = re.compile(r"(\[[0-9a-f:.]+(%\w+)?]|[\w-]{1,63}(\.[\w-]{1,63})*\.?)(:(?P<port>[0-9]{1,5}))?", re.I)
_CAMERA = re.compile(r"/dev/(video\d+|v4l/.+)")


@dataclass(frozen=True)
class Address:
    """As text it has only the scheme, host and port: any other part may hold a secret."""

    whole: str = field(repr=False)
    shown: str
    scheme: str | None = None
    """None for a camera on this machine."""

    def __str__(self) -> str:
        return self.shown


def is_address(argument: str) -> bool:
    # One slash is enough after a stream's scheme, since that is what a Path or a slip leaves.
    if url := _URL.match(argument):
        return url["scheme"].lower() in SCHEMES or argument.startswith("://", url.end("scheme"))
    return bool(_CAMERA.fullmatch(argument))


def read_address(argument: str) -> Address:
    """Of an argument that `is_address`."""
    if not (url := _URL.match(argument)):
        return Address(argument, argument)
    scheme, authority, rest = url["scheme"].lower(), url["authority"], url["rest"].rstrip()
    if scheme not in SCHEMES:
        raise InputError(f"A stream's address starts with {spell_choices(SCHEMES)}; got {scheme}.")
    host = _HOST.fullmatch(authority.rpartition("@")[2])
    # Either may be a password that a slash has cut in two, so neither is shown.
    if "@" in rest or not host or int(host["port"] or 0) > 0xFFFF:
        raise InputError(
            f"Write the address as {scheme}://USER:PASSWORD@HOST:PORT/PATH. In a password or a path, write "
            "/ as %2F, ? as %3F, # as %23 and @ as %40."
        )
    return Address(f"{scheme}://{authority}{rest}", f"{scheme}://{host[0]}", scheme)


def server_of(url: str) -> str:
    """What may be shown of an address that a server gave."""
    parts = _URL.match(url)
    host = parts and _HOST.fullmatch(parts["authority"].rpartition("@")[2])
    return f"{parts['scheme']}://{host[0]}".lower() if parts and host else "an address with no host"
