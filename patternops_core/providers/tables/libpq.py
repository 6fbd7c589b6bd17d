"""What is added to a PostgreSQL URL that does not say otherwise."""

import os
from collections.abc import Mapping
from ipaddress import ip_address

# A peer that vanishes without a word is noticed after two minutes, not after two hours.
_KEEPALIVES = {"keepalives_idle": "60", "keepalives_interval": "10", "keepalives_count": "6"}


def defaults(given: Mapping[str, object]) -> dict[str, str]:
    def setting(name: str) -> str:
        return str(given.get(name) or os.environ.get(f"PG{name.upper()}", ""))

    added = {"fallback_application_name": "patternops", **_KEEPALIVES}
    if not setting("connect_timeout"):
        added["connect_timeout"] = "10"
    # A service file, or the system's roots, may ask for more than `require`, and must not be overruled.
    decided = setting("sslmode") or setting("service") or setting("sslrootcert") == "system"
    hosts = (setting("hostaddr") or setting("host")).split(",")
    if not decided and not all(map(_is_local, hosts)):
        added["sslmode"] = "require"
    return {name: value for name, value in added.items() if name not in given} | {"client_encoding": "utf8"}


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("", "localhost") or host.startswith(("/", "@"))
