"""A file's bytes as text. A CSV file does not say which code page it is in, so that is a guess."""

from dataclasses import dataclass

# What spreadsheets save. A few accents are too little evidence to rule out the rarer ones.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp932", "cp949", "gb18030"),
)
_ODDS = {"cp1252": 2.0}  # by far the commonest
_CHANCE_SCORE = 0.005  # what a wrong code page can score
_TOSS_UP, _SURE = 1.5, 10.0  # the best reading's score over the next one's
_ONLY_WORDS = bytes.maketrans(bytes(range(ord("@"))), b" " * ord("@"))


@dataclass(frozen=True)
class Doubt:
    """A code page that may be the wrong one. It matters only to text that is not ASCII."""

    file: str
    encoding: str
    is_toss_up: bool

    def about(self, word: str) -> str:
        return (
            f"{self.file} does not say which encoding it is in, and has too few words to be sure: "
            f"as {self.encoding} it holds `{word[:60]}`, which may be garbled. Save it as UTF-8 "
            '(in Excel, "CSV UTF-8"), or read it with `pandas.read_csv(path, encoding=...)`'
        )


def as_utf8(content: bytes, name: str) -> tuple[bytes, Doubt | None]:
    if b"\0" in content:  # UTF-16, in which single bytes do not part the words
        sample = content
    elif content.isascii():
        return content, None
    else:
        # The detector is made for prose, and is misled by digits and by repeated labels.
        words = dict.fromkeys(content.translate(_ONLY_WORDS).split())
        sample = b" ".join(word for word in words if not word.isascii())
    import chardet  # a plain file has no need of it

    guesses = chardet.detect_all(
        sample,
        include_encodings=_ENCODINGS,
        ignore_threshold=True,
        compat_names=False,
        max_bytes=len(sample),
    )
    scores = {
        encoding: guess["confidence"] * _ODDS.get(encoding, 1)
        for guess in guesses
        if (encoding := guess["encoding"])
    }
    if not scores:
        raise ValueError("it is not text")
    best = max(scores, key=scores.__getitem__)
    reading = sample.decode(best, "replace")
    rivals = [
        score for other, score in scores.items() if sample.decode(other, "replace") != reading
    ]
    lead = scores[best] / max([_CHANCE_SCORE, *rivals])
    doubt = None if lead > _SURE else Doubt(name, best, is_toss_up=lead < _TOSS_UP)
    return content.decode(best).encode(), doubt
