"""Pulsar as a source and a destination. Messages are acknowledged after the commit, which holds their ids."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property

from patternops_core.contracts.messaging import Outbox, Subscription, Taken
from patternops_core.contracts.provider import Site
from patternops_core.providers.pulsar.cluster import Cluster, pulsar_errors
from patternops_core.providers.pulsar.outbox import PulsarOutbox
from patternops_core.providers.pulsar.provider import Options
from patternops_core.providers.pulsar.reading import Partition, Position, news
from patternops_core.toolkit.messaging.inbox import Inbox


class PulsarConnection:
    keeps_receipts = False

    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._site = options, site

    def take(self, subscription: Subscription) -> Taken:
        reading, stored = subscription.reading, Position.read(subscription.position)
        cluster, partitions = Cluster(self._options, self._site), []
        reading.on_close(cluster.close)
        for name in cluster.partitions(reading.acquire.object):
            reading.check_deadline()
            partitions.append(Partition(cluster, name, subscription, stored.of(name)))
        inbox = Inbox(subscription, self._options.max_messages)
        # The one that is furthest behind goes first, so that `max_messages` starves none.
        for partition in sorted(partitions, key=lambda each: each.reached.newest_ms):
            partition.read_into(inbox)

        def acknowledge() -> None:
            for partition in partitions:
                partition.acknowledge()

        position = Position(partitions=stored.partitions | {each.name: each.reached for each in partitions})
        return inbox.taken(position.model_dump_json(), acknowledge)

    def waiting(self, topic: str, position: str | None) -> str | None:
        stored = Position.read(position)
        found = [news(self._watcher, name, stored.of(name)) for name in self._watcher.partitions(topic)]
        return ascii(found) if any(found) else None

    @contextmanager
    def outbox(self, topic: str, publisher: str, check_deadline: Callable[[], None]) -> Iterator[Outbox]:
        with closing(Cluster(self._options, self._site)) as cluster:
            yield PulsarOutbox(cluster, topic, check_deadline)

    def check(self) -> str:
        """To subscribe to a pattern that no topic fits lists the namespace, and creates nothing."""
        namespace = self._options.namespace
        with closing(Cluster(self._options, self._site)) as cluster, pulsar_errors(f"list `{namespace}`"):
            cluster.client.subscribe(
                re.compile(f"persistent://{namespace}/no such topic"), self._options.prefix
            )
        return f"the cluster answers for `{namespace}`"

    @cached_property
    def _watcher(self) -> Cluster:
        return Cluster(self._options, self._site)
