"""Oddities that do not stop a run. Each kind is handled one way, and counted."""

from collections import defaultdict


class Problems:
    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, kind: str, place: str) -> None:
        self._places[kind].append(place)

    def lines(self) -> list[str]:
        lines = []
        for kind, places in self._places.items():
            distinct = list(dict.fromkeys(places))
            examples = ", ".join(distinct[:3]) + (", ..." if len(distinct) > 3 else "")
            lines.append(f"{kind}: {len(places):,} ({examples})")
        return lines
