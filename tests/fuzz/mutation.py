"""Damage to bytes, of the kinds that take a parser to the edges of its buffers."""

_LENGTHS = (1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 126, 127, 128, 255, 300, 4097, 9000)
_PIECES = (
    *(bytes([code]) for code in b"{}[]()<>,;:|@/?#&%=\"'\\ \t\r\n\0\x1a\x7f\x80\xc3\xe2\xf0\xff-+.eE019"),
    *rb"\u0000 \ud83d \ude00 \u00e9 \" \\ \n NaN -Infinity null true 1e999 1e-999".split(),
    *b":: :// www. =? ?= --".split(),
    *(text.encode() for text in ("é", "日本", "😀", "\u200b", "\u0430", "\U0010ffff", "\ufeff")),
)


def mutated(chance, seeds, most=4):
    """One of the seeds, after up to `most` changes."""
    data = chance.choice(seeds)
    for _ in range(chance.randint(0, most)):
        at = chance.randint(0, len(data))
        span = data[at : at + chance.choice(_LENGTHS)]
        match chance.randrange(8):
            case 0:
                data = data[:at]
            case 1:
                data = data[:at] + data[at + len(span) :]
            case 2:
                data = data[:at] + chance.randbytes(1) + data[at + 1 :]
            case 3:
                data = data[:at] + span[: chance.randint(1, 40)] * chance.choice(_LENGTHS) + data[at:]
            case 4:
                data = data[:at] + chance.choice(_PIECES) * chance.choice(_LENGTHS) + data[at:]
            case 5:
                other = chance.choice(seeds)
                data = data[:at] + other[chance.randint(0, len(other)) :]
            case _:
                data = data[:at] + chance.choice(_PIECES) + data[at + chance.randint(0, 1) :]
    return data
