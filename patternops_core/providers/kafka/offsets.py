"""Where a dataset stands in a topic, and reading on from those offsets."""

from collections.abc import Callable, Iterator, Mapping

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.kafka.cluster import Cluster, Topic, classified, kafka_errors

_SKIP = "to go on without them, set `lost_offsets: skip` in the profile for one run"


class Position(Data):
    topic: str
    id: str
    offsets: dict[int, int]
    """For each partition, the next to read."""
    began: dict[int, int] = {}
    """For each partition, the first that was read. One that was added later began at 0."""

    @classmethod
    def read(cls, text: str | None) -> "Position | None":
        """Parse a stored position. Give None if there is none, or another kind of connection left it."""
        return cls.model_validate_json(text) if text and text.startswith('{"topic":') else None


def refuse_lossy_refresh(dropped: Position | None, topic: Topic, first: Mapping[int, int]) -> None:
    if dropped is None or dropped.topic != topic.name:
        return
    if dropped.id != topic.id or any(
        dropped.began.get(each, 0) < min(first.get(each, 0), end) for each, end in dropped.offsets.items()
    ):
        raise TerminalError(
            f"a full refresh would drop rows whose messages `{topic.name}` no longer has; "
            f"refresh only later stages, with `--stage`, or, {_SKIP}"
        )


def starting_offsets(
    stored: Position | None,
    topic: Topic,
    first: Mapping[int, int],
    end: Mapping[int, int],
    accept_loss: bool,
    warn: Callable[[str], None],
) -> dict[int, int]:
    def lost(what: str) -> None:
        if not accept_loss:
            raise TerminalError(f"{what}; {_SKIP}")
        warn(f"{what}; going on, since the profile has `lost_offsets: skip`")

    if stored is None:
        return dict(first)
    if stored.topic != topic.name:
        warn(f"the topic was `{stored.topic}`, so `{topic.name}` is read from its beginning")
        return dict(first)
    if stored.id != topic.id:
        lost(f"`{topic.name}` was made again, or is another cluster's, so unread messages may be lost")
        return dict(first)
    # A partition that was added since the last run began at 0.
    wanted = {each: stored.offsets.get(each, 0) for each in topic.partitions}
    if gaps := {each: first[each] - offset for each, offset in wanted.items() if offset < first[each]}:
        partition = min(gaps)
        lost(
            f"{sum(gaps.values()):,} offsets of `{topic.name}` were deleted before they were read: partition "
            f"{partition} stood at {wanted[partition]:,}, and now begins at {first[partition]:,}"
        )
    if cut := [each for each, offset in wanted.items() if offset > end[each]]:
        lost(
            f"partition {cut[0]} of `{topic.name}` now ends before what was read, so the broker has lost some"
        )
    return {each: min(max(offset, first[each]), end[each]) for each, offset in wanted.items()}


_AT_ONCE = 5000


class Ranges:
    """Each partition from `offsets` up to `ends`, which no open transaction may lie before."""

    def __init__(self, topic: str, offsets: Mapping[int, int], ends: Mapping[int, int]) -> None:
        self._topic, self._ends = topic, ends
        self.offsets = dict(offsets)
        """The next of each partition, once the last message that was yielded has been dealt with."""
        self._open = {each for each, offset in offsets.items() if offset < ends[each]}

    def messages(self, cluster: Cluster, consumer: Consumer, check: Callable[[], None]) -> Iterator[Message]:
        doing = f"read `{self._topic}`"
        with kafka_errors(doing):
            consumer.assign([TopicPartition(self._topic, each, self.offsets[each]) for each in self._open])
            while self._open:
                for _ in cluster.until_timeout(doing, check):
                    if batch := consumer.consume(_AT_ONCE, 0.01):
                        break
                check()
                for message in batch:
                    error, partition, offset = message.error(), message.partition(), message.offset()
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        raise classified(error, doing)
                    if partition not in self._open or offset is None:
                        continue
                    end = self._ends[partition]
                    # Markers and aborted messages take offsets too, so a range may end with none.
                    self.offsets[partition] = min(offset if error else offset + 1, end)
                    if self.offsets[partition] == end:
                        self._open.remove(partition)
                        consumer.pause([TopicPartition(self._topic, partition)])
                    if not error and offset < end:
                        yield message
