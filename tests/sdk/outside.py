"""Providers of several kinds, as another package would write them."""

import json
from contextlib import nullcontext
from dataclasses import asdict

from sqlglot import exp

from patternops_core import sdk
from patternops_core.sdk.messages import Inbox, Message, encoded


class Options(sdk.Model):
    file: str


class InFile:
    def __init__(self, options, site):
        self.file = site.folder(options.file)

    def check(self):
        return "it answers"

    def lines(self):
        return self.file.read_text().splitlines() if self.file.exists() else []

    def append(self, *lines):
        with self.file.open("a") as opened:
            opened.writelines(f"{line}\n" for line in lines)


class Topic(InFile):
    keeps_receipts, receipt = False, None

    def take(self, subscription):
        inbox, lines = Inbox(subscription, 100), self.lines()
        for offset in range(int(subscription.position or 0), len(lines)):
            inbox.add(Message(f"topic:{offset}", lines[offset].encode(), None, None, offset))
        return inbox.received(str(len(lines)), lambda: None)

    def waiting(self, topic, position):
        return str(count) if (count := len(self.lines())) > int(position or 0) else None

    def outbox(self, topic, publisher, check_deadline):
        return nullcontext(self)

    def send(self, messages):
        values = [value.decode() for _, value in encoded(messages)]
        self.append(*values)
        return len(values)


class Table(InFile):
    """Only appends. Each line is one delivery, with its receipt."""

    def deliveries(self):
        found = map(json.loads, self.lines())
        return [(who, sdk.Receipt(**it | {"keys": tuple(it["keys"])}), rows) for who, it, rows in found]

    def receipt(self, table, publisher, key=None, check_deadline=None):
        own = [it for who, it, _ in self.deliveries() if who == publisher and key in (None, *it.keys)]
        return own[-1] if own else None

    def state(self, table, check_deadline=None, *, count=False):
        rows = sum(len(rows) for *_, rows in self.deliveries())
        receipts = {who: it for who, it, _ in self.deliveries()}
        return sdk.TableState(rows=rows if count else min(rows, 1), receipts=receipts)

    def keys(self, table, columns, check_deadline=None):
        raise sdk.TerminalError("it only appends")

    def deliver(self, delivery):
        latest = self.receipt(delivery.table, delivery.publisher)
        if delivery.receipt.number != (latest.number if latest else 0) + 1:
            raise sdk.CommitConflictError("another run delivered first")
        rows = [row for batch in delivery.rows.open() for row in batch.to_pylist()]
        self.append(json.dumps([delivery.publisher, asdict(delivery.receipt), rows]))
        return len(rows)


class Sink(InFile):
    def send(self, notice, subject):
        if isinstance(notice, sdk.AttemptEnded) and notice.envelope.status is sdk.Status.COMPLETED:
            self.append(notice.envelope.stage)

    def close(self):
        pass


class Policy(InFile):
    def objections(self, facts):
        return [f"{facts.stage} is listed"] if facts.stage in self.lines() else []


class Suite(InFile):
    def expectations(self, column):
        for name in self.lines():
            yield "positive", sdk.Expectation(description="above 0", expect=f'"{column(name)}" > 0')


class Scrubber(InFile):
    def scrubbed(self, text, patterns, backend):
        for name in self.lines():
            text = exp.func("replace", text, exp.convert(name), exp.convert("[NAME]"))
        return text


def described(kind, name, **fields):
    return kind(name=name.lower(), summary="", factory=f"{__name__}:{name}", options=Options, **fields)


PROVIDERS = [
    described(sdk.ConnectionProvider, "Topic", verbs=("acquire", "publish"), can=("messages",)),
    described(sdk.ConnectionProvider, "Table", verbs=("publish",)),
    described(sdk.SinkProvider, "Sink"),
    described(sdk.PolicyProvider, "Policy"),
    described(sdk.SuiteProvider, "Suite"),
    described(sdk.ScrubberProvider, "Scrubber", engines=("duckdb",)),
]
