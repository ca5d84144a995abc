"""Names, as every format can hold them."""

import re


def one_line(text: str) -> str:
    """Runs of white space become one space. Control characters, which XML and TeX cannot hold,
    are dropped."""
    return " ".join(re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]", "", text).split())
