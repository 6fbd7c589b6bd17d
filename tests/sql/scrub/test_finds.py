"""What the built-in scrubber finds, and what it leaves."""

import json
import random

import pytest

from benchmarks.scrub_quality import provider, score
from benchmarks.scrub_texts import Text, generate

FINDS = {
    "write to a.b+c@mail.example.co.uk.": "write to [EMAIL].",
    "<o'neil@example.ie>,'x_y@example.com';B@EXAMPLE.ORG": "<[EMAIL]>,'[EMAIL]';[EMAIL]",
    "jürgen.müßig@bücher.example или иван@пример.рф": "[EMAIL] или [EMAIL]",
    "请联系li@example.cn谢谢, 用户@例子.公司": "请联系[EMAIL]谢谢, [EMAIL]",
    "?to=ann%40example.com&n=1 5551234567@sms.example.net": "?to=[EMAIL]&n=1 [EMAIL]",
    "4222222222222 30569309025904 378282246310005 6011000990139424": "[CARD] [CARD] [CARD] [CARD]",
    "(3782 822463 10005) 3056-930902-5904 6205 5000 0000 0000 004": "([CARD]) [CARD] [CARD]",
    "5555.5555.5555.4444, 5555\u00a05555\u00a05555\u00a04444": "[CARD], [CARD]",
    "5555 5555 5555 4444 4012 8888 8888 1881": "[CARD] [CARD]",
    "4012 8888 8888 1881 12/27 123, 4012888888881881 0427": "[CARD] 12/27 123, [CARD] 0427",
    "4012 8888 8888 1881 04 27 or 4012 8888 8888 1881 1227": "[CARD] 04 27 or [CARD] 1227",
    "in 2024 4012 8888 8888 1881 was used": "in 2024 [CARD] was used",
    "2024-03-01 4012-8888-8888-1881 12.50": "2024-03-01 [CARD] 12.50",
    "card_4012888888881881 cc-4012888888881881 #4012888888881881": "card_[CARD] cc-[CARD] #[CARD]",
    "4012 8888\n8888 1881": "[CARD]",
    "4012888888881881-12/27 4012888888881881|12|27": "[CARD]-12/27 [CARD]|12|27",
    "GB82 WEST 1234 5698 7654 32 and gb82west12345698765432": "[IBAN] and [IBAN]",
    "BE68 5390 0754 7034 from NO93-8601-1117-947 2024": "[IBAN] from [IBAN] 2024",
    "IBANFR1420041010050500013M02606.": "IBAN[IBAN].",
    "536-22-1047, 536 22 1047 (536.22.1047)": "[SSN], [SSN] ([SSN])",
    "SSN: 536221047, ssn#536-22-1047, SSN-536-22-1047": "SSN: [SSN], ssn#[SSN], SSN-[SSN]",
    "198.51.100.7:8080 10.0.0.1-10.0.0.9 192.0.2.0/24.": "[IP]:8080 [IP]-[IP] [IP]/24.",
    "[2001:db8::1]:443 addr:fe80::1%eth0 ::ffff:192.0.2.1 ::1": "[[IP]]:443 addr:[IP]%eth0 [IP] [IP]",
    "2001:0DB8:0000:0000:0000:FF00:0042:8329: down": "[IP]: down",
    "(415) 555-0132, 415.555.0132, 1-800-555-0199, +1 415 555 0132x12": "[PHONE], [PHONE], [PHONE], [PHONE]",
    "415-555-0132 415-555-0133/415-555-0134": "[PHONE] [PHONE]/[PHONE]",
    "+44 (0)20 7946 0958 020 7946 0959 07700 900123": "[PHONE] [PHONE] [PHONE]",
    "+49 30 901820 2024-03-01, 030/9018200, 0049 30 9018200": "[PHONE] 2024-03-01, [PHONE], [PHONE]",
    "01.99.00.12.34 (06 39 98 12 34) 10:30": "[PHONE] ([PHONE]) 10:30",
    "8 (912) 345-67-89; (11) 96123-4567; 98765 43210; 090-1234-5678": "[PHONE]; [PHONE]; [PHONE]; [PHONE]",
    "phone number is 4155550132, Tel.61234567, call 555-0132": "phone number is [PHONE], Tel.[PHONE], call [PHONE]",
    "Thanks for the order. 415-555-0132 $5, 536-22-1047 € 20": "Thanks for the order. [PHONE] $5, [SSN] € 20",
    "+49 (0) 30 / 901 82 00, Phone:\n0309018200": "[PHONE], Phone:\n[PHONE]",
    "4012-8888 8888-1881; 0132 6205 5000 0000 0000 004": "[CARD]; 0132 [CARD]",
    "+49 30 901820 536-22-1047": "[PHONE] [SSN]",
    "(02) 1234 6988 3782 822463 10005": "[PHONE] [CARD]",
    "order 4012888888881881, invoice no. 4012 8888 8888 1881": "order [CARD], invoice no. [CARD]",
    "order_4012888888881881 ref4012888888881881 17-4012888888881881": "order_[CARD] ref[CARD] 17-[CARD]",
    "part 536-22-1047, REF-536-22-1047, case_536-22-1047": "part [SSN], REF-[SSN], case_[SSN]",
    "order GB82WEST12345698765432 ref_GB82WEST12345698765432": "order [IBAN] ref_[IBAN]",
    "ticket 415-555-0132, #415-555-0132, order no. 0712345678": "ticket [PHONE], #[PHONE], order no. [PHONE]",
    "upgraded from 198.51.100.7": "upgraded from [IP]",
    "ORD_4111-1111-1111-1111 order4111-1111-1111-1111": "ORD_[CARD] order[CARD]",
    "order 7-4111-1111-1111-1111, ORD9x4111111111111111": "order 7-[CARD], ORD9x[CARD]",
    "A1-4111 1111 1111 1111, v2.4111 1111 1111 1111, 2024-4111-1111-1111-1111": "A1-[CARD], v2.[CARD], 2024-[CARD]",
    "4111-1111-1111-1111-1227, x3782-822463-10005": "[CARD]-1227, x[CARD]",
    "order 77-123-45-6789": "order 77-[SSN]",
    "order 12345 415-555-0132": "order 12345 [PHONE]",
    "415 555 0132 4012 8888 8888 1881 536-22-1047 10.1.2.3": "[PHONE] [CARD] [SSN] [IP]",
    "\x01\x03a@example.com\x01\x02\x01\x04\x01": "\x01\x03[EMAIL]\x01\x02\x01\x04\x01",
}
LOOK_ALIKES = [
    "",
    "4012 8888 8888 1882, 4012888888881882, GB83 WEST 1234 5698 7654 32, DE00 4012 8888 8888 1881 00",
    "order 4012888888881882, 0.4012888888881881, 4012888888881881.25",
    "2024-03-01 01.02.2024 10:30 03/04/2024 01-02-24 10.30 20240301 2024-03-01T10:30:00+01:00",
    "call 2024-03-01, call at 10:30, phone 1299.99, 0900-1700, 2019-2024, 01 02 2024",
    "v1.2.3.4, 1.2.3.4.5, 10.0.19041.1, 256.1.1.1, Chrome/120.0.0.0",
    "550e8400-e29b-41d4-a716-446655440000 12345678-1234-4234-8234-123456789012",
    "00:1A:2B:3C:4D:5E 00-11-22-33-44-55 01:23:45:67:89:ab:cd:ef 12:30:45 std::abc a[1::2] x :: y",
    "ISBN 978-3-16-148410-0, 0-306-40615-2",
    "abcd4111-1111-1111-1111-123456789abc 0123456789abcdef4111111111111111 DE00-4012-8888-8888-1881-00",
    "1,234,567.89; 1.234.567,89; 612 345 678,00; 612 345 678 EUR; $ 912 345 678; +1 250 000; 1 612 345 678",
    "112-1234567-1234567, 536-22-1047-01, 000-12-3456",
    "1Z999AA10123456784, 9400 1118 9922 3456 7890 12, 02134-1234",
    "1709287200 1709287200123 4155550132 536221047",
    "48.856614, 2.352222 +48.856614 -122.419416",
    "logo@2x.png, pad@1.2.3, @handle, 5@3.50, [PHONE] 12345678",
]


@pytest.fixture(scope="module")
def scrub():
    with provider("builtin") as function:
        yield function


def test_finds_become_labels(scrub):
    assert dict(zip(FINDS, scrub(list(FINDS)), strict=True)) == FINDS


def test_look_alikes_and_null_are_left(scrub):
    assert scrub([*LOOK_ALIKES, None]) == [*LOOK_ALIKES, None]


def test_escapes_in_json_neither_hide_a_find_nor_get_broken(scrub):
    source = [
        "to\nann@example.com\t415-555-0132",
        "jürgen@example.de",
        "卡号4012\u00a08888\u00a08888\u00a01881",
    ]

    (result,) = scrub([json.dumps(source)])

    assert json.loads(result) == ["to\n[EMAIL]\t[PHONE]", "[EMAIL]", "卡号[CARD]"]


def test_scrubbing_twice_changes_nothing(scrub):
    chooser = random.Random(1)
    pairs = [
        chooser.choice([", ", "\n", " and "]).join(chooser.sample([*FINDS, *LOOK_ALIKES], 2))
        for _ in range(2000)
    ]
    once = scrub(pairs)

    assert scrub(once) == once


def test_long_texts_are_scrubbed_to_their_end(scrub):
    """A pass that took quadratic time would not finish these."""
    fillers = ["1", "1 ", "1.", "a", "a.", "a@", "1:", "+1", "DE12 ", "1234 ", "tel ", "é"]
    texts = [filler * (200_000 // len(filler)) + "; ann@example.com 415-555-0132" for filler in fillers]

    assert {each[-17:] for each in scrub(texts)} == {"; [EMAIL] [PHONE]"}
    assert scrub(["4012888888881881 " * 10_000]) == ["[CARD] " * 10_000]


def test_the_aims_hold_on_generated_texts(scrub):
    texts = generate("held-out", 4000, seed=3)

    scored = score(texts, scrub([each.text for each in texts]))

    assert scored.recall["all"] >= 0.95
    assert min(scored.recall.values()) >= 0.93
    assert scored.untouched >= 0.9


def test_the_score_counts_neither_a_half_scrubbed_value_nor_a_wrong_label():
    kinds = ("email", "card", "iban", "ssn", "ip", "phone")
    texts = [*(Text("at 12 34", ((kind, "12 34"),)) for kind in kinds), Text("a", ()), Text("b", ())]

    scored = score(
        texts, ["at [EMAIL]", "at [CARD] 34", "at [IP]", "at 12 34", "at [IP]", "at [PHONE]", "a", "[IP]"]
    )

    assert [scored.recall[kind] for kind in kinds] == [1, 0, 0, 0, 1, 1]
    assert scored.untouched == 0.5
