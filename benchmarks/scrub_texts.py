"""Seeded texts with personal data at known places, and clean texts full of look-alikes.

Formats come from outside where they can: phone numbers from libphonenumber's examples, and cards, IBANs,
SSNs, addresses and names from Faker. The two splits share no template and no seed. Tune on `tuning` only.
"""

import random
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import phonenumbers
from faker import Faker

KINDS = ("email", "card", "iban", "ssn", "ip", "phone")
SEEDS = {"tuning": 1, "held-out": 2}

# {x} is any personal value, {n} any look-alike, and {phone} and its like a value of that kind.
_TEMPLATES = {
    "tuning": (
        "{x}", "please use {x} from now on", "Customer wrote: {x}.", "({x})", "{n}; details {x}",
        "{x}, {x}", "Bitte an {x} senden, {n}", "first line\n{x}\nlast line", '{{"note": "{x}", "n": 3}}',
        "{name} gave {x} and {x}", "call me on {phone} after six", "Tel: {phone}", "card {card} exp 04/29",
        "SSN {ssn} on file", "login from {ip} failed", "transfer to {iban} today", "From: {name} <{email}>",
    ),
    "held-out": (
        "{x}", "we were given {x} but it did not work", "Updated record -> {x}!", "[{x}]", "'{x}' / {n}",
        "{x}; {x}", "{x} {x}", "Merci de noter {x} pour le dossier", "请记录{x}谢谢", "Данные клиента: {x}",
        "Hi,\r\n\r\n{n}.\r\nMine is {x}\r\n-- {name}", '{{"items": ["{x}", "{n}"]}}', "a|{x}|b",
        "value={x}&ok=1",
        "{n}, then {x}, then {n}", "you can reach {name} at {phone}", "mobile {phone} (evenings)",
        "Teléfono: {phone}", "paid with {card} 11/27 123", "social security number is {ssn}",
        "blocked {ip}, see the log", "IBAN:{iban} BIC COBADEFFXXX", "mailto:{email}?subject=hello",
    ),
}  # fmt: skip
_CLEAN_TEMPLATES = {
    "tuning": ("{n}", "see {n} for details", "{n}, {n}", "Note: {n}.", '{{"note": "{n}"}}', "{words}"),
    "held-out": (
        "{n}", "checked ({n}) and closed", "{n} {n}", "{n}; {n}; {n}", "Erledigt: {n}\n{n}", "{words} {n}",
        "customer called about {n}", "已处理{n}。", '{{"items": ["{n}", "{n}"]}}', "{words}",
    ),
}  # fmt: skip
_REGIONS = (
    "US", "US", "US", "CA", "GB", "GB", "DE", "DE", "FR", "ES", "IT", "NL", "BE", "CH", "AT", "SE", "NO",
    "DK", "PL", "PT", "IE", "RU", "UA", "TR", "IL", "AE", "IN", "CN", "JP", "KR", "SG", "ID", "AU",
    "NZ", "BR", "MX", "AR", "ZA", "NG", "KE", "EG",
)  # fmt: skip
_BANKS = ("de_DE", "en_GB", "fr_FR", "es_ES", "it_IT", "nl_NL", "pl_PL", "pt_PT", "no_NO", "de_CH", "tr_TR")
_NETWORKS = ("visa13", "visa16", "visa19", "mastercard", "amex", "discover", "diners", "jcb15", "jcb16")
_MOMENTS = (
    "%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%m-%y", "%Y%m%d", "%Y-%m-%dT%H:%M:%S+02:00", "%d.%m.%Y %H:%M",
    "%Y-%m-%d %H:%M:%S.%f", "%H:%M:%S", "%d %m %Y", "%Y%m%d%H%M%S", "%d.%m.%Y %H.%M", "%H:%M-%H:%M",
)  # fmt: skip
# In these, # is a digit, % a digit other than 0, ? a capital letter, and ~ the sign #.
_CODES = (
    "order %#######", "order no. %#########", "Order ~%##-#######-#######", "order %###############",
    "ORD-2025-######", "invoice 2026/#####", "Invoice no: 0#########", "INV-###-###-####", "PO %###-####",
    "tracking 1Z###??###########", "tracking 94## #### #### #### #### ##", "parcel ??#########DE",
    "shipment %###########", "ticket %#####", "SKU ###-##-####", "%#########", "000#######", "ZIP #####-####",
    "version %.#.#.##", "v%.##.#", "%.##.####.###", "ISBN 978-%-###-#####-#", "ISBN 0-###-#####-#",
    "17########", "17###########", "%#.######, -%#.######", "+%#.#####, +1##.#####", "0.################",
    "%#-%# of %###", "%### x %### px", "seats %# %# %#", "logo@2x.png", "left-pad@%.#.#", "std::vector",
)  # fmt: skip


@dataclass(frozen=True)
class Text:
    text: str
    values: tuple[tuple[str, str], ...]
    """The kind and the spelling of each personal value. Empty in a clean text."""


def generate(split: str, count: int, seed: int | None = None) -> list[Text]:
    """Every second text is clean."""
    writer = _Writer(SEEDS[split] if seed is None else seed)
    return [writer.text((_CLEAN_TEMPLATES if index % 2 else _TEMPLATES)[split]) for index in range(count)]


class _Writer:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._pick = self._random.choice
        self._fakers = {locale: Faker(locale) for locale in ("en_US", *_BANKS)}
        for faker in self._fakers.values():
            faker.seed_instance(self._random.random())
        self._fake = self._fakers["en_US"]

    def text(self, templates: tuple[str, ...]) -> Text:
        values = []

        def fill(hole: re.Match[str]) -> str:
            name = self._pick(KINDS) if hole[1] == "x" else hole[1]
            write: Callable[[], str] = getattr(self, "_look_alike" if name == "n" else f"_{name}")
            value = write()
            if name in KINDS:
                values.append((name, value))
            return value

        text = re.sub(r"\{(\w+)\}", fill, self._pick(templates))
        return Text(text.replace("{{", "{").replace("}}", "}"), tuple(values))

    def _name(self) -> str:
        return self._fake.name()

    def _words(self) -> str:
        return self._fake.sentence(10)

    def _email(self) -> str:
        faker = self._fakers[self._pick(_BANKS)]
        own_spelling = f"{faker.first_name()}.{faker.last_name()}".replace(" ", "")
        local = self._pick([faker.user_name(), faker.user_name() + "+shop", own_spelling])
        address = f"{local}@{faker.domain_name(self._pick([1, 1, 2]))}"
        return address.upper() if self._random.random() < 0.1 else address

    def _card(self) -> str:
        digits = self._fake.credit_card_number(self._pick(_NETWORKS))
        groups = [digits[:4], digits[4:10], digits[10:]] if len(digits) in (14, 15) else _fours(digits)
        return self._pick(["", "", " ", " ", "-", ".", "\u00a0"]).join(groups)

    def _iban(self) -> str:
        iban = self._pick(["", "", " ", " ", "-", "\u00a0"]).join(
            _fours(self._fakers[self._pick(_BANKS)].iban())
        )
        return iban.lower() if self._random.random() < 0.2 else iban

    def _ssn(self) -> str:
        return self._fake.ssn().replace("-", self._random.choices(["-", " ", ".", ""], [80, 10, 5, 5])[0])

    def _ip(self) -> str:
        return self._pick([self._fake.ipv4, self._fake.ipv4_private, self._fake.ipv6, self._short_ipv6])()

    def _short_ipv6(self) -> str:
        return self._fake.hexify(self._pick(["2001:db8::^^^", "fe80::^^^^:^^ff:fe^^:^^^^", "2a02:^^^:^^::1"]))

    def _phone(self) -> str:
        types, formats = phonenumbers.PhoneNumberType, phonenumbers.PhoneNumberFormat
        number = phonenumbers.example_number_for_type(
            self._pick(_REGIONS), self._pick([types.MOBILE, types.FIXED_LINE])
        )
        number.national_number += self._random.randrange(10_000) - number.national_number % 10_000
        style = self._pick([formats.INTERNATIONAL, formats.NATIONAL, formats.NATIONAL, formats.E164])
        written = phonenumbers.format_number(number, style)
        return written if "(" in written else written.replace(" ", self._pick("     -.\u00a0"))

    def _look_alike(self) -> str:
        writers = [self._moment, self._amount, self._code, self._machine_id, self._failing_checksum]
        return self._random.choices(writers, [3, 3, 8, 1, 1])[0]()

    def _moment(self) -> str:
        first = datetime.fromisoformat("1990-01-01")
        return (first + timedelta(seconds=self._random.uniform(0, 1.3e9))).strftime(self._pick(_MOMENTS))

    def _amount(self) -> str:
        thousands, point = self._pick([",.", ".,", " ,", "\u00a0,", "'.", ("", ".")])
        plain = f"{10 ** self._random.uniform(1, 10):,.{self._pick([0, 2, 2])}f}"
        amount = plain.translate({ord(","): thousands, ord("."): point})
        return self._pick(["${}", "{} EUR", "€ {}", "total {}", "{}", "-{}", "+{}"]).format(amount)

    def _code(self) -> str:
        choices = {"#": "0123456789", "%": "123456789", "?": "ABCDEFGHJKLMNPRSTUVWXYZ", "~": "#"}
        return "".join(self._pick(choices.get(each, each)) for each in self._pick(_CODES))

    def _machine_id(self) -> str:
        return self._pick(
            [str(uuid.UUID(int=self._random.getrandbits(128))), self._fake.mac_address(), self._fake.sha1()]
        )

    def _failing_checksum(self) -> str:
        valid = self._pick([self._card, self._card, self._iban])()
        at = max(index for index, character in enumerate(valid) if character.isdigit())
        return f"{valid[:at]}{(int(valid[at]) + 1) % 10}{valid[at + 1 :]}"


def _fours(text: str) -> list[str]:
    return re.findall(".{1,4}", text)
