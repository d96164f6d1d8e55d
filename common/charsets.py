"""Decodes the text of an HTTP answer by the charset that it declares."""

import codecs

# Servers declare the first charset of each pair but send the second, which extends it, and browsers
# decode accordingly. For example, strict Shift_JIS lacks ① and the 髙 of many surnames.
_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "shift_jis": "cp932",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
}
# These are names from the web that Python may not know.
_ALIASES = {"windows-31j": "cp932", "x-sjis": "cp932", "x-euc-jp": "euc_jp", "windows-874": "cp874"}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
UNREADABLE = "\ufffd"


def decode(content: bytes, charset: str | None, is_cut: bool = False) -> str:
    """Decodes by `charset`, or as UTF-8 if the charset is missing or unknown.

    Invalid bytes become UNREADABLE. If the content `is_cut` short, a last character that the cut
    has split is left out.
    """
    try:
        text = content.decode(_codec(content, charset or "utf-8"), "replace")
    except (LookupError, ValueError):
        text = content.decode("utf-8", "replace")
    # A few codecs can produce half a surrogate pair, which cannot be sent on as JSON.
    text = text.encode("utf-8", "replace").decode()
    return text.rstrip(UNREADABLE) if is_cut else text


def _codec(content: bytes, charset: str) -> str:
    for mark, codec in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return codec
    name = codecs.lookup(_ALIASES.get(charset.lower(), charset)).name
    return _SUPERSETS.get(name, name)
