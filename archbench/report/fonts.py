"""Fonts for charts and pictures. The later ones serve characters that the first lacks."""

from functools import cache

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

FAMILIES = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")


@cache
def families() -> list[str]:
    return [family for family in FAMILIES if family in fontManager.get_font_names()]


@cache
def file_for(text: str) -> str:
    """The first font that has every character of `text`."""
    files = [findfont(FontProperties(family=[family])) for family in families()]
    return next(
        (file for file in files if all(get_font(file).get_char_index(ord(c)) for c in text)), files[0]
    )
