"""How patiently an object store is asked, and what its failures mean.

The `object_store` crate gives them as text that may quote a key, so only the status and the code are kept.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from patternops_core.contracts.errors import StageError, TerminalError, TransientError

# Enough for the odd 500 that a cloud gives in good health. Waiting out more is the retry policy's job.
TRIES = 3
CONNECT_SECONDS = 5
CHANGED = "it changed while it was being read"
REMOVED = "it was removed while it was being read"
DENIED = "access is denied; grant these credentials the permission, or use others"
NO_BUCKET = "there is no such bucket; create it, or fix `path`"

_STATUS = re.compile(r"non-2xx status code\D*(?:\x1b\[\d+m\D*)*([3-5]\d\d) ")
_TLS_REFUSAL = re.compile("invalid peer certif|InvalidCertificate|corrupt message|InvalidContentType")
_NO_ANSWER = re.compile(
    "Generic (S3|GCS|MicrosoftAzure) error|Error performing|HTTP error|External AWS credential"
)


@dataclass(frozen=True)
class Failures:
    """One cloud's error codes, each with its cause and fix."""

    key: str
    """The key of its options in the profile."""
    lasting: Mapping[str, str]
    passing: Mapping[str, str]
    no_tls: str

    def explain(self, doing: str, message: str) -> StageError | None:
        if status := _STATUS.search(message):
            code = re.search(r"<Code>(\w+)</Code>", message)
            return self.answered(doing, int(status[1]), code[1] if code else "")
        if _TLS_REFUSAL.search(message):
            return self.untrusted(doing)
        if _NO_ANSWER.search(message):
            return TransientError(f"cannot {doing}: the server did not answer")
        return None

    def untrusted(self, doing: str) -> StageError:
        return TerminalError(f"cannot {doing}: no trusted TLS connection could be made; {self.no_tls}")

    def answered(self, doing: str, status: int, code: str) -> StageError:
        if code in self.lasting:
            return TerminalError(f"cannot {doing} ({code}): {self.lasting[code]}")
        if code in self.passing:
            return TransientError(f"cannot {doing}: {self.passing[code]}")
        answer = f"{status} {code}" if re.fullmatch("[A-Za-z]{1,60}", code) else status
        # A long upload's failure comes in the body of a 200.
        if status >= 500 or status in (200, 408, 409, 412, 429):
            return TransientError(f"cannot {doing}: the server is busy or failing ({answer})")
        fix = f"check `path`, the `{self.key}` options and the permissions"
        return TerminalError(f"cannot {doing}: the server refused ({answer}); {fix}")


def is_lasting_token_failure(message: str, *, is_guess: bool) -> bool:
    """Tell whether a token was refused, or was asked of a machine's own identity that may not exist."""
    if not re.search("token request|token response|Azure CLI|az' command", message, re.IGNORECASE):
        return False
    status = _STATUS.search(message)
    return status[1] in ("400", "401", "403", "404") if status else is_guess


def client_options(endpoint: str | None) -> dict[str, str]:
    """Give the HTTP settings for `obstore`."""
    return {
        "allow_http": str((endpoint or "").startswith("http://")).lower(),
        "connect_timeout": f"{CONNECT_SECONDS}s",
        "read_timeout": "60s",  # Sending a whole part counts as waiting for its answer.
        "timeout": "1h",
    }


def log_options(endpoint: str | None) -> dict[str, str]:
    """Give the HTTP settings for `deltalake`, which reads and writes only a table's log."""
    return {
        "allow_http": str((endpoint or "").startswith("http://")).lower(),
        "max_retries": str(TRIES - 1),
        "connect_timeout": f"{CONNECT_SECONDS}s",
        "timeout": "15s",
    }
