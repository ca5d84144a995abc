"""Dividing samples into train, val and test, with no picture on two sides."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from archbench.data.dataset import Sample
from archbench.data.problems import Problems
from archbench.suite.schema import Split


def divide(
    samples: Sequence[Sample], lists: Mapping[str, Sequence[str]], split: Split, problems: Problems
) -> tuple[dict[str, list[Sample]], str]:
    """The splits, and how they were made. The dataset's own lists are used as far as they go."""
    own = _listed(samples, lists, problems)
    listed = set(own)
    taken = {sample.name for part in own.values() for sample in part}
    others = [sample for sample in samples if sample.name not in taken]
    if "train" in own:
        for sample in others:
            problems.add("Pictures in no split list, left out", sample.name)
    else:
        own["train"] = others
    steps = [f"the dataset's own lists of {', '.join(sorted(listed, key=_order))}"] if listed else []
    if "val" in own and "test" not in own:
        own["test"] = own.pop("val")
        steps.append("its val list serves as test")

    held_out: set[str] = set()
    for name in sorted(own, key=_order, reverse=True):
        for sample in own[name]:
            if sample.digest in held_out:
                problems.add(f"Pictures of {name} that are also held out, left out of {name}", sample.name)
        own[name] = [sample for sample in own[name] if sample.digest not in held_out]
        held_out.update(sample.digest for sample in own[name])

    if "val" in own and not own["val"]:  # it only repeated the test list
        del own["val"]
    if missing := [name for name in ("test", "val") if name not in own]:
        whole = len(own["train"]) / (split.train + sum(getattr(split, name) for name in missing))
        for name in missing:
            count = max(1, round(whole * getattr(split, name)))
            own[name], own["train"] = _draw(own["train"], count, split.seed)
        steps.append(f"{' and '.join(reversed(missing))} drawn at random with seed {split.seed}")
    ordered = {name: sorted(own[name], key=lambda sample: sample.name) for name in sorted(own, key=_order)}
    return ordered, "; ".join(steps)


def _order(name: str) -> int:
    return ("train", "val", "test").index(name)


def _listed(
    samples: Sequence[Sample], lists: Mapping[str, Sequence[str]], problems: Problems
) -> dict[str, list[Sample]]:
    names = {split: listed for split, listed in lists.items() if listed}
    if (both := names.pop("trainval", None)) and "train" not in names:
        validation = set(names.get("val", ()))
        names["train"] = [name for name in both if name not in validation]
    by_name = {sample.name: sample for sample in samples}
    own: dict[str, list[Sample]] = {split: [] for split in names}
    for split, listed in names.items():
        for name in dict.fromkeys(listed):
            if name in by_name:
                own[split].append(by_name[name])
            else:
                problems.add(f"Names in the {split} list without a labelled picture, left out", name)
    return own


def _draw(samples: Sequence[Sample], count: int, seed: int) -> tuple[list[Sample], list[Sample]]:
    """`count` samples and the rest, chosen by content, so that identical pictures stay together."""
    groups = defaultdict(list)
    for sample in samples:
        groups[hashlib.sha256(f"{seed} {sample.digest}".encode()).digest()].append(sample)
    drawn: list[Sample] = []
    rest: list[Sample] = []
    for _, group in sorted(groups.items()):
        (drawn if len(drawn) < count else rest).extend(group)
    return drawn, rest
