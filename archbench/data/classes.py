"""From the names in label files to class numbers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from archbench.data.problems import Problems
from archbench.errors import InputError, suggest

IGNORED = "dontcare"


def number_classes(
    names: Iterable[str], merge: Mapping[str, Sequence[str]] | None, problems: Problems
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and the class number of each case-folded name that is kept."""
    spelling: dict[str, str] = {}
    for name, count in sorted(Counter(names).items(), key=lambda item: (-item[1], item[0])):
        if name.casefold() != IGNORED and (usual := spelling.setdefault(name.casefold(), name)) != name:
            for _ in range(count):
                problems.add("Boxes whose class is in another letter case, merged", f"{name} into {usual}")
    if merge is None:
        merge = {name: [name] for _, name in sorted(spelling.items())}
    for name, sources in merge.items():
        absent = [source for source in sources if source.casefold() not in spelling]
        if len(absent) == len(sources):
            remedy = suggest(sources[0] if sources else name, spelling.values())
            raise InputError(f"data.classes.{name}: the dataset has no class {' or '.join(absent)}. {remedy}")
        for source in absent:
            problems.add("Classes that the suite names and the dataset lacks", source)
    numbers = {source.casefold(): n for n, sources in enumerate(merge.values()) for source in sources}
    return tuple(merge), numbers
