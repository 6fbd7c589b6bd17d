"""A client of the cluster, the names of a topic's partitions, and what the cluster's errors mean."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pulsar
from pulsar import Interrupted, PulsarException

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.pulsar.provider import Options
from patternops_core.toolkit.messaging.options import seconds

# The client reports a refused token or certificate as it does a broker that is down.
_UNREACHED = "if it lasts, check `url`, `token` and `ca_file`"
_FULL = "the topic's backlog quota is used up"
_TRANSIENT = {
    **dict.fromkeys(("ConnectError", "Timeout", "ReadError", "NotConnected", "Disconnected"), _UNREACHED),
    **dict.fromkeys(("ProducerBlockedQuotaExceededError", "ProducerBlockedQuotaExceededException"), _FULL),
    **dict.fromkeys(("ProducerBusy", "ProducerFenced"), "another producer has the topic to itself"),
    "ConsumerBusy": "another run has the subscription, or the topic has too many consumers",
}
_FIXES = {
    **dict.fromkeys(("AuthenticationError", "ErrorGettingAuthenticationData"), "fix `token` in the profile"),
    **dict.fromkeys(("InvalidUrl", "InvalidConfiguration"), "fix the connection in the profile"),
    **dict.fromkeys(
        ("TopicNotFound", "InvalidTopicName"), "create the topic, or fix `object` or `namespace`"
    ),
    "AuthorizationError": "let the token's role consume from the topic, or produce to it",
    "SubscriptionNotFound": "create the subscription, since the broker will not",
    "MessageTooBig": "raise the brokers' `maxMessageSize`, or set `max_message_bytes` to it",
    "IncompatibleSchema": "the topic must take messages that have no schema",
    "TopicTerminated": "it takes no more messages, so publish to another",
    "NotAllowedError": "check the namespace's policies, which must allow exclusive subscriptions",
    "UnsupportedVersionError": "upgrade the brokers",
}


def classified(name: str, doing: str) -> StageError:
    """Classify an error by its name alone, so that none quotes a message or a token.

    One with no known fix is the cluster's own, and so transient.
    """
    if fix := _FIXES.get(name):
        return TerminalError(f"cannot {doing} ({name}); {fix}")
    return TransientError(
        f"cannot {doing} ({name}); {_TRANSIENT.get(name, 'the cluster is busy or failing')}"
    )


@contextmanager
def pulsar_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except Interrupted:  # The client puts this in the place of what a signal's handler has raised.
        raise KeyboardInterrupt from None
    except PulsarException as error:
        raise classified(type(error).__name__, doing) from None


class Cluster:
    def __init__(self, options: Options, site: Site) -> None:
        self.options, self.timeout = options, seconds(options.timeout)
        ca_file = site.folder(options.ca_file) if options.ca_file else None
        if ca_file and not ca_file.is_file():
            raise TerminalError(f"there is no file {ca_file}; fix `ca_file`")
        try:
            self.client: Any = pulsar.Client(
                options.url,
                authentication=pulsar.AuthenticationToken(options.token) if options.token else None,
                operation_timeout_seconds=self.timeout,
                connection_timeout_ms=min(self.timeout, 10) * 1000,
                tls_trust_certs_file_path=str(ca_file) if ca_file else None,
                tls_validate_hostname=True,
                stats_interval_in_seconds=0,
                # Left alone it writes to standard output, which may be carrying JSON.
                logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, os.devnull),
            )
        except (ValueError, RuntimeError, pulsar.PulsarException):
            raise TerminalError("no Pulsar client can be set up; fix `url` or `ca_file`") from None

    def partitions(self, topic: str) -> list[str]:
        """List the full names of a topic's partitions, in order. A topic that is not partitioned has one."""
        with pulsar_errors(f"find the topic `{topic}`"):
            return list(self.client.get_topic_partitions(f"persistent://{self.options.namespace}/{topic}"))

    def close(self) -> None:
        """Close the client with its consumers and producers. Unacknowledged messages will come again."""
        with suppress(StageError), pulsar_errors("close the client"):
            self.client.close()


def short_name(partition: str) -> str:
    return partition.rpartition("/")[2]
