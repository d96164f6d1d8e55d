"""Finds the numbers in English or Japanese text, whether they are in figures or in words."""

import re
from collections.abc import Callable

_ENGLISH = (
    "zero/oh/o/nought one two three four five six seven eight nine ten eleven twelve thirteen "
    "fourteen fifteen sixteen seventeen eighteen nineteen"
)
_ENGLISH_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_JAPANESE = (
    "〇/○/零/ぜろ/れい/まる 一/いち/いっ 二/に/にい/にー 三/さん 四/よん/し/しー 五/ご/ごう/ごー "  # noqa: RUF001
    "六/ろく/ろっ 七/なな/しち 八/はち/はっ 九/きゅう/きゅー/く 十/じゅう"
)
_UNITS = {
    100: "hundred/百/ひゃく/びゃく/ぴゃく",
    1000: "thousand/千/せん/ぜん",
    10_000: "万/まん",
}
_LARGEST = 10**16  # caps one group of digits, so that no text can make the arithmetic slow
_TIMES = {"double": 2, "triple": 3}
_TO_KATAKANA = {code: code + 0x60 for code in range(ord("ぁ"), ord("ゖ") + 1)}


def _values() -> dict[str, int]:
    """Returns the value of each spelling, with a katakana form for each in hiragana."""
    spellings = [
        *enumerate(_ENGLISH.split()),
        *zip(range(20, 100, 10), _ENGLISH_TENS.split(), strict=True),
        *enumerate(_JAPANESE.split()),
        *_UNITS.items(),
    ]
    values = {word: value for value, words in spellings for word in words.split("/")}
    return values | {word.translate(_TO_KATAKANA): value for word, value in values.items()}


_VALUES = _values()
_WORDS = sorted([*_VALUES, *_TIMES], key=len, reverse=True)
# An English word has to stand alone. The boundaries are ASCII, so a Japanese letter makes one too.
_WORD = re.compile(
    rf"\d|(?a:\b(?i:{'|'.join(word for word in _WORDS if word.isascii())})\b)"
    f"|{'|'.join(word for word in _WORDS if not word.isascii())}"
)
_HESITATIONS = r"(?a:\b(?i:and|then|um|uh|er|erm)\b)|えー?っ?と|ええと|えー|あのー?|と|の"
_BETWEEN = rf"(?:[\s,./、。・…ー\uff0c\uff0d\u2010-\u2014\u2212-]|{_HESITATIONS})*"
# The kana of a unit end ordinary words too, such as ありません, so they cannot begin a number.
_KANA_UNITS = [word for word in _WORDS if _VALUES.get(word, 0) > 10 and "ぁ" <= word[0] <= "ヶ"]
_FIRST_LETTERS = "".join(sorted({word[0] for word in _WORDS}))  # only to find the start quickly
_NUMBER = re.compile(
    rf"(?=(?i:[\d{_FIRST_LETTERS}]))(?!{'|'.join(_KANA_UNITS)})"
    rf"(?:{_WORD.pattern})(?:{_BETWEEN}(?:{_WORD.pattern}))*"
)
# These kana are common in ordinary words, such as よろしく, so they alone do not make a number.
_COMMON_KANA = set("にしごく")


def replace_numbers(text: str, replacement: Callable[[str], str | None]) -> str:
    """Replaces each number in the text with what `replacement` returns for its digits. If it
    returns None, the number stays."""

    def replace(found: re.Match[str]) -> str:
        words = _WORD.findall(found[0])
        return (not _COMMON_KANA.issuperset(words) and replacement(_digits(words))) or found[0]

    return _NUMBER.sub(replace, text)


def _digits(words: list[str]) -> str:
    """Reads "four nine two one", "forty-nine twenty-one" and 四千九百二十一 all as 4921."""
    groups: list[int] = []
    total, digit, last_unit = 0, None, 0

    def end_group() -> None:
        nonlocal total, digit, last_unit
        if total or digit is not None:
            groups.append(total + (digit or 0))
        total, digit, last_unit = 0, None, 0

    for value in _steps(words):
        if total > _LARGEST:
            end_group()
        if value < 10:
            if digit is not None or value == 0:
                end_group()
            digit = value
        elif last_unit and value > last_unit:  # as in "forty-nine hundred", or 十二万
            total, digit, last_unit = (total + (digit or 0)) * value, None, value
        else:
            if value == last_unit:  # as in "twenty thirty"
                groups.append(total)
                total = 0
            total, digit, last_unit = total + (digit or 1) * value, None, value
    end_group()
    return "".join(map(str, groups))


def _steps(words: list[str]) -> list[int]:
    """Converts words to digits and powers of ten, so that "forty" is 4 and 10, as in Japanese."""
    steps: list[int] = []
    times = 1
    for word in map(str.casefold, words):
        if word in _TIMES:
            times = _TIMES[word]
            continue
        value = int(word) if word.isdecimal() else _VALUES[word]
        if word.isascii() and 10 <= value < 100:
            steps += [value // 10, 10, *filter(None, [value % 10])]
        else:
            steps += [value] * times
        times = 1
    return steps
