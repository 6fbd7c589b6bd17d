"""Tells an encoding only where that is safe: by its marks, or by text that reads as Western European."""

import codecs
import re

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Read as cp1252, another code page mixes these within a word, or puts signs among its letters.
_ALPHABETS = ("äöüßé", "àâæçèéêëîïôœùûü", "áéíñóúü", "àáâãçéêíóôõú", "àèéìòù", "åæøé", "åäöé")
_SIGNS = "€£¥§©®°±²³µ·¼½¾¿¡«»×÷ªº™…•„“”\u2018\u00ad"  # noqa: RUF001
_JOINERS = "\u00a0\u2019\u00b4\u2013\u2014"
_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*+")
_UTF8_SEQUENCE = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]")
_LETTERS = re.compile(f"[{_SIGNS}]*([^{_SIGNS}]*)[{_SIGNS}]*")


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, by a byte order mark or by the zero in every other byte of Latin text."""
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    even, odd = start[0:64:2], start[1:64:2]
    for name, low, high in (("utf-16-le", even, odd), ("utf-16-be", odd, even)):
        if 0 not in low and high.count(0) > len(high) * 0.75:
            return name
    return None


def is_western(chunk: bytes) -> bool:
    """Whether every word outside ASCII is plausible in cp1252."""
    return not _UTF8_SEQUENCE.search(chunk) and all(
        _is_plausible(piece)
        for word in set(_WORD.findall(chunk))
        for piece in re.split(f"[{_JOINERS}]", word.decode("cp1252", "replace"))
    )


def _is_plausible(word: str) -> bool:
    if not (match := _LETTERS.fullmatch(word)):
        return False
    letters = match[1].lower()
    accented = [letter for letter in letters if not letter.isascii()]
    if len(accented) == len(letters) > 1:  # As all of a Greek or Cyrillic word would be.
        return False
    return any(set(accented) <= set(alphabet) for alphabet in _ALPHABETS)
