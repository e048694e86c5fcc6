"""A file's bytes as text. A CSV file does not say which code page it is in, so that is a guess."""

from bayesfit.errors import DataError

# What spreadsheets save. A few accents are too little evidence to rule out the rarer ones.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp932", "cp949", "gb18030"),
)
_ONLY_WORDS = bytes.maketrans(bytes(range(1, ord("@"))), b" " * (ord("@") - 1))


def as_utf8(content: bytes, name: str, encoding: str | None) -> tuple[bytes, str | None]:
    """Also the code page, if one was guessed."""
    if encoding is None and content.isascii() and b"\0" not in content:
        return content, None
    chosen = encoding or _detected(content)
    try:
        text = content.decode(chosen).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
    except LookupError:
        raise DataError(f"encoding: `{chosen}` is unknown; name one such as cp1252") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"line {line} of {name} is not {chosen} text. Name the file's encoding with "
            "encoding=, or --encoding"
        ) from None
    return text.encode(), None if encoding or chosen.startswith("utf") else chosen


def _detected(content: bytes) -> str:
    import chardet  # a plain file has no need of it

    # The detector is made for prose, and is misled by digits and by repeated labels. In UTF-16,
    # single bytes do not part the words.
    words = (w for w in dict.fromkeys(content.translate(_ONLY_WORDS).split()) if not w.isascii())
    sample = content if b"\0" in content else b" ".join(words)
    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if found is None:
        raise ValueError("it is not text")
    return found
