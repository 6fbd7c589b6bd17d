"""A cluster's clients, what it knows of a topic, and what its errors mean."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from patternops_core.contracts.errors import CommitConflictError, StageError, TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.kafka.provider import Options

_LOGIN = "fix `auth`, `tls` or `ca_file` in the profile"
_FIXES = {
    **dict.fromkeys(
        ("_AUTHENTICATION", "SASL_AUTHENTICATION_FAILED", "UNSUPPORTED_SASL_MECHANISM", "_SSL"), _LOGIN
    ),
    **dict.fromkeys(
        (f"{what}_AUTHORIZATION_FAILED" for what in ("TOPIC", "GROUP", "CLUSTER", "TRANSACTIONAL_ID")),
        "grant the user that right",
    ),
    **dict.fromkeys(("UNKNOWN_TOPIC_OR_PART", "_UNKNOWN_TOPIC"), "create the topic, or fix `object`"),
    "MSG_SIZE_TOO_LARGE": "raise the topic's limit, and `message.max.bytes` under `settings`",
    "INVALID_RECORD": "a compacted topic needs a `key`",
    "INVALID_TRANSACTION_TIMEOUT": "lower `transaction_timeout` in the profile",
    "_INVALID_ARG": "fix the connection in the profile",
}
_FENCED = ("_FENCED", "PRODUCER_FENCED", "INVALID_PRODUCER_EPOCH")
_TRANSIENT = {
    *("_TRANSPORT", "_ALL_BROKERS_DOWN", "_RESOLVE", "_TIMED_OUT", "_TIMED_OUT_QUEUE", "_MSG_TIMED_OUT"),
    *("_WAIT_COORD", "_UNKNOWN_BROKER", "_PURGE_QUEUE", "_PURGE_INFLIGHT", "_AUTO_OFFSET_RESET"),
    *("REQUEST_TIMED_OUT", "NETWORK_EXCEPTION", "BROKER_NOT_AVAILABLE", "KAFKA_STORAGE_ERROR"),
    *("LEADER_NOT_AVAILABLE", "NOT_LEADER_FOR_PARTITION", "NOT_LEADER_OR_FOLLOWER", "OFFSET_NOT_AVAILABLE"),
    *("FENCED_LEADER_EPOCH", "UNKNOWN_LEADER_EPOCH"),
    *("NOT_ENOUGH_REPLICAS", "NOT_ENOUGH_REPLICAS_AFTER_APPEND"),
    *("NOT_CONTROLLER", "NOT_COORDINATOR", "COORDINATOR_NOT_AVAILABLE", "COORDINATOR_LOAD_IN_PROGRESS"),
    *("CONCURRENT_TRANSACTIONS", "THROTTLING_QUOTA_EXCEEDED"),
}


def classified(error: KafkaError, doing: str) -> StageError:
    """Classify an error. Kafka's texts name brokers and topics, and never quote a message."""
    message = f"cannot {doing}: {error.str()}"
    if error.name() in _FENCED:
        return CommitConflictError(
            f"cannot {doing}: another run took over, or the transaction outlasted `transaction_timeout`"
        )
    if fix := _FIXES.get(error.name()):
        return TerminalError(f"{message}; {fix}")
    passes = error.name() in _TRANSIENT or error.retriable() or error.txn_requires_abort()
    return TransientError(message) if passes else TerminalError(message)


@contextmanager
def kafka_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise classified(error.args[0], doing) from None


_SECONDS_TO_APPEAR = 3
_T = TypeVar("_T")
_silent = logging.getLogger("patternops.librdkafka")  # What matters of its chatter comes as an error too.
_silent.propagate = False
_silent.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    """Differs once a topic has been deleted and made again."""
    partitions: tuple[int, ...]


class Cluster:
    def __init__(self, options: Options, site: Site) -> None:
        self.options = options
        self.timeout = parse_duration(options.timeout).total_seconds()
        self._last_error: KafkaError | None = None
        tls = bool(options.auth or options.ca_file) if options.tls is None else options.tls
        self._settings: dict[str, Any] = {
            "bootstrap.servers": options.servers,
            "client.id": options.prefix,
            "security.protocol": ("sasl_" if options.auth else "") + ("ssl" if tls else "plaintext"),
            "enable.metrics.push": False,
            "reconnect.backoff.max.ms": 1000,
            "logger": _silent,
            "error_cb": self._note,
        }
        if options.ca_file:
            self._settings["ssl.ca.location"] = str(site.folder(options.ca_file))
        if auth := options.auth:
            login = {"mechanism": auth.mechanism.upper(), "username": auth.user, "password": auth.password}
            self._settings |= {f"sasl.{key}": value for key, value in login.items()}

    @cached_property
    def admin(self) -> AdminClient:
        return self._client(AdminClient, {})

    def consumer(self, group: str) -> Consumer:
        """Make a consumer that is assigned its offsets. It never joins the group, nor uses the group's."""
        own = {
            "group.id": f"{self.options.prefix}.{group}",
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 20,
        }
        return self._client(Consumer, own)

    def producer(self, settings: Mapping[str, Any]) -> Producer:
        # Java's partitioner, so that a key goes where other producers send it.
        own = {"enable.idempotence": True, "partitioner": "murmur2_random", "compression.type": "lz4"}
        return self._client(Producer, {**own, **settings})

    def topic(self, name: str, check_deadline: Callable[[], None] = lambda: None) -> Topic:
        asked = self.admin.describe_topics(TopicCollection([name]), request_timeout=self.timeout)
        (found,) = self.answers(asked.values(), f"look up the topic `{name}`", check_deadline)
        return Topic(name, str(found.topic_id), tuple(sorted(each.id for each in found.partitions)))

    def find_or_create(self, name: str, create: Callable[[], object], check: Callable[[], None]) -> Topic:
        """Look a topic up. If it is missing, call `create` and wait until its partitions answer."""
        with suppress(TerminalError):
            return self.topic(name, check)
        create()
        end = time.monotonic() + _SECONDS_TO_APPEAR
        while time.monotonic() < end:
            with suppress(StageError):
                self.offsets(topic := self.topic(name, check), "end", check)
                return topic
            time.sleep(0.1)
        return self.topic(name, check)

    def create_topic(self, topic: NewTopic, doing: str, check: Callable[[], None]) -> None:
        try:
            with kafka_errors(doing):
                self.answers(self.admin.create_topics([topic]).values(), doing, check)
        except TerminalError as error:
            if "already exists" not in str(error):
                raise

    def count_brokers(self) -> int:
        asked = self.admin.describe_cluster(request_timeout=self.timeout)
        return len(self.answers([asked], "reach Kafka", lambda: None)[0].nodes)

    def offsets(
        self, topic: Topic, edge: str, check_deadline: Callable[[], None] = lambda: None
    ) -> dict[int, int]:
        """Give each partition's `first` offset, `stable` end before any open transaction, or `end`."""
        spec = OffsetSpec.earliest() if edge == "first" else OffsetSpec.latest()  # type: ignore[no-untyped-call]
        level = IsolationLevel.READ_COMMITTED if edge == "stable" else IsolationLevel.READ_UNCOMMITTED
        asked = self.admin.list_offsets(
            {TopicPartition(topic.name, each): spec for each in topic.partitions},
            isolation_level=level,
            request_timeout=self.timeout,
        )
        found = self.answers(asked.values(), f"find the offsets of `{topic.name}`", check_deadline)
        return {place.partition: each.offset for place, each in zip(asked, found, strict=True)}

    def answers(
        self, asked: Iterable[Future[_T]], doing: str, check_deadline: Callable[[], None]
    ) -> list[_T]:
        futures, self._last_error = list(asked), None
        for _ in self.until_timeout(doing, check_deadline):
            if not wait(futures, 0.1).not_done:
                break
            self.admin.poll(0)
        with kafka_errors(doing):
            return [each.result() for each in futures]

    def until_timeout(self, doing: str, check_deadline: Callable[[], None]) -> Iterator[None]:
        """Yield until `timeout` has passed or a broker has refused the login, and then raise."""
        end = time.monotonic() + self.timeout
        while time.monotonic() < end:
            yield
            check_deadline()
            if self._last_error and isinstance(error := classified(self._last_error, doing), TerminalError):
                raise error
        cause = f" ({self._last_error.str()})" if self._last_error else ""
        raise TransientError(f"cannot {doing}: no answer in {self.options.timeout}{cause}")

    def _client(self, kind: Callable[[dict[str, Any]], _T], own: Mapping[str, Any]) -> _T:
        with kafka_errors("set up a Kafka client"):
            return kind({**self._settings, **own, **self.options.settings})

    def _note(self, error: KafkaError) -> None:
        if error.name() != "_ALL_BROKERS_DOWN" or not self._last_error:  # It follows the error that says why.
            self._last_error = error
