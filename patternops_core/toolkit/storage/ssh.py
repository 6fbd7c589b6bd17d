"""An SFTP session with a server whose host key has been verified."""

import errno
import io
import logging
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.hostkeys import HostKeyEntry, HostKeys, InvalidHostKey

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.toolkit.storage.options import SftpOptions

_CONNECT_SECONDS = 15
_ANSWER_SECONDS = 60
_ALGORITHMS = {
    "ssh-rsa": ("rsa-sha2-512", "rsa-sha2-256"),
    **{name: (name,) for name in ("ssh-ed25519", *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)))},
}

# Without a handler, its thread prints a traceback for each failure that is also raised.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class SshServer:
    def __init__(self, url: str, options: SftpOptions, site: Site) -> None:
        address = urlsplit(url)
        self._host, self._port = address.hostname or "", address.port or 22
        self._user = options.user or unquote(address.username or "")
        self.url = f"sftp://{address.netloc.rpartition('@')[2]}"
        if not self._user:
            raise TerminalError(f"the user for {self.url} is unknown; set `sftp.user`")
        self._options, self._site = options, site
        self._sftp: paramiko.SFTPClient | None = None
        self._turn = threading.RLock()  # A session serves one thread at a time.

    @contextmanager
    def session(self, doing: str) -> Iterator[paramiko.SFTPClient]:
        """Yield the session, and classify its errors. A server may have closed an idle one."""
        with self._turn:
            try:
                if not (self._sftp and (channel := self._sftp.get_channel()) and not channel.closed):
                    self._sftp = self._connect()
                yield self._sftp
            except (paramiko.SSHException, paramiko.SFTPError, EOFError, OSError) as error:
                code = getattr(error, "errno", None)
                if code == errno.EACCES:
                    fix = "grant this user the permission, or fix `path`"
                    raise TerminalError(f"cannot {doing}: access is denied; {fix}") from None
                if code == errno.ENOENT:
                    raise TransientError(f"cannot {doing}: it is not there") from None
                if type(error) is OSError and self._sftp and not code:
                    cause = "the server refused without saying why, as for a full disk or a folder in the way"
                    raise TransientError(f"cannot {doing}: {cause}") from None
                if self._sftp:
                    self._sftp.close()
                kind = type(error).__name__
                raise TransientError(f"cannot {doing}: the server did not answer ({kind})") from None

    def _connect(self) -> paramiko.SFTPClient:
        options, trusted, client = self._options, self._trusted_keys(), paramiko.SSHClient()
        weakref.finalize(self, client.close)
        client.set_missing_host_key_policy(_OnlyTrusted(trusted))
        # A server has several keys, and must show one of a type that can be checked.
        others = [name for kind in _ALGORITHMS if kind not in trusted.values() for name in _ALGORITHMS[kind]]
        has_own = bool(options.password or options.private_key)
        try:
            client.connect(
                self._host,
                self._port,
                self._user,
                password=options.password,
                pkey=self._private_key(),
                allow_agent=not has_own,
                look_for_keys=not has_own,
                timeout=_CONNECT_SECONDS,
                disabled_algorithms={"keys": others if trusted and all(trusted.values()) else []},
            )
            sftp = client.open_sftp()
        except BaseException as error:
            client.close()
            if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
                cause = "it has no host key of the trusted types, or only outdated algorithms"
                raise TerminalError(f"cannot use {self.url}: {cause}; check `sftp.host_key`") from None
            is_refusal = isinstance(error, paramiko.AuthenticationException) and "timeout" not in str(error)
            if is_refusal or "No authentication methods" in str(error):
                fix = "check `sftp.user`, and `sftp.private_key` or `sftp.password`"
                raise TerminalError(f"{self.url} refused the login; {fix}") from None
            raise
        if channel := sftp.get_channel():
            channel.settimeout(_ANSWER_SECONDS)
            channel.get_transport().set_keepalive(30)
        return sftp

    def _private_key(self) -> paramiko.PKey | None:
        if not (text := self._options.private_key):
            return None
        passphrase = self._options.passphrase.encode() if self._options.passphrase else None
        # paramiko's own parsers must be told the type, and do not know PKCS #8.
        load = serialization.load_ssh_private_key if "OPENSSH" in text else serialization.load_pem_private_key
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            match key := load(f"{text.strip()}\n".encode(), passphrase):
                case rsa.RSAPrivateKey():
                    return paramiko.RSAKey(key=key)
                case ec.EllipticCurvePrivateKey():
                    return paramiko.ECDSAKey(vals=(key, key.public_key()))
                case ed25519.Ed25519PrivateKey():
                    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
                    plain = key.private_bytes(*form, serialization.NoEncryption())
                    return paramiko.Ed25519Key(file_obj=io.StringIO(plain.decode()))
        raise TerminalError(
            "`sftp.private_key` cannot be read; give the text of an Ed25519, ECDSA or RSA key, "
            "as with `${file:~/.ssh/id_ed25519}`, and its `sftp.passphrase` if it has one"
        )

    def _trusted_keys(self) -> dict[str, str | None]:
        """Give each trusted key's fingerprint, with its type if that is known."""
        trusted: dict[str, str | None] = {}
        for text in self._options.host_key:
            if text.startswith("SHA256:"):
                trusted[text.rstrip("=")] = None
            elif entry := _parsed(f"host {text}" if " " in text else f"host ssh-rsa {text}"):
                trusted[entry.key.fingerprint] = entry.key.get_name()
            else:
                fix = "write it like `ssh-ed25519 AAAA...` or `SHA256:...`"
                raise TerminalError(f"`sftp.host_key` is no public key and no fingerprint; {fix}")
        return trusted or self._known_keys()

    def _known_keys(self) -> dict[str, str | None]:
        """Read `known_hosts` line by line, since paramiko's loader fails on `@revoked` and the like."""
        file = self._site.folder(self._options.known_hosts or "~/.ssh/known_hosts")
        try:
            lines = file.read_text(errors="replace").splitlines()
        except OSError as error:
            if self._options.known_hosts:
                raise TerminalError(
                    f"cannot read {file} ({error.strerror}); fix `sftp.known_hosts`"
                ) from None
            return {}
        host = self._host if self._port == 22 else f"[{self._host}]:{self._port}"
        known: dict[str, str | None] = {}
        revoked = set()
        for line in map(str.strip, lines):
            if not (entry := _parsed(line.removeprefix("@revoked"))) or line.startswith("#"):
                continue
            if line.startswith("@revoked"):
                revoked.add(entry.key.fingerprint)
            elif any(_names(each, host) for each in entry.hostnames):
                known[entry.key.fingerprint] = entry.key.get_name()
        return {fingerprint: kind for fingerprint, kind in known.items() if fingerprint not in revoked}


class _OnlyTrusted(paramiko.MissingHostKeyPolicy):
    """Judges the host key of a client that knows none. That comes before any credential is sent."""

    def __init__(self, trusted: dict[str, str | None]) -> None:
        self._trusted = trusted

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.fingerprint not in self._trusted:
            cause = "is not the trusted one, so this may be an impostor" if self._trusted else "is unknown"
            raise TerminalError(
                f"the host key of {hostname} {cause}; if its operator confirms the {key.algorithm_name} key "
                f"{key.fingerprint}, put that fingerprint in `sftp.host_key`"
            )


def _parsed(line: str) -> HostKeyEntry | None:
    try:
        return HostKeyEntry.from_line(" ".join(line.split()))
    except (InvalidHostKey, paramiko.SSHException, ValueError):
        return None


def _names(listed: str, host: str) -> bool:
    with suppress(ValueError, AssertionError):
        return listed == (HostKeys.hash_host(host, listed) if listed.startswith("|1|") else host)
    return False
