"""Pascal VOC: an XML file for each picture, and split lists under ImageSets/Main."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from archbench.data.layout import Labels, Layout, Object, listing, parse_box
from archbench.data.pictures import SUFFIXES
from archbench.errors import InputError

LISTS = {name: name for name in ("train", "val", "trainval", "test")} | {"valid": "val", "validation": "val"}


def find(folders: Sequence[Path]) -> list[Layout]:
    layouts = []
    for labels in (folder for folder in folders if folder.name.lower() == "annotations"):
        beside = {folder.name.lower(): folder for folder in folders if folder.parent == labels.parent}
        pictures = beside.get("jpegimages") or beside.get("images")
        if pictures and (paths := listing(labels, ".xml")):
            lists = _lists(beside["imagesets"], folders) if "imagesets" in beside else {}
            layouts.append(Layout("voc", {path.stem: path for path in paths}, pictures, read, lists))
    return layouts


def _lists(sets: Path, folders: Sequence[Path]) -> dict[str, list[str]]:
    main = next(
        (folder for folder in folders if folder.parent == sets and folder.name.lower() == "main"), sets
    )
    lists = {}
    for path in listing(main, ".txt"):
        if split := LISTS.get(path.stem.lower()):
            try:
                lines = path.read_text("utf-8-sig").splitlines()
            except UnicodeDecodeError:
                raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
            lists[split] = [_picture_name(line) for line in lines if line.strip()]
    return lists


def _picture_name(line: str) -> str:
    """A list may give a picture's name, its file name or its path."""
    path = Path(line.strip().replace("\\", "/"))
    return path.stem if path.suffix.lower() in (*SUFFIXES, ".xml") else path.name


def read(content: bytes) -> Labels:
    try:
        root = fromstring(content.lstrip())
    except DefusedXmlException:
        raise ValueError("XML entities are not accepted; write the text out") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"not well-formed XML: {error}") from None
    if root.tag != "annotation":
        raise ValueError(f"it starts with <{root.tag}>, where Pascal VOC has <annotation>")
    objects = []
    for number, element in enumerate(root.findall("object"), 1):
        try:
            box = parse_box(_text(element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true", "yes")
            objects.append(Object(_text(element, "name"), box, difficult))
        except ValueError as error:
            raise ValueError(f"object {number}: {error}") from None
    try:
        return Labels(objects, (float(_text(root, "size/width")), float(_text(root, "size/height"))))
    except ValueError:
        return Labels(objects)


def _text(element: Element, path: str) -> str:
    if not (text := " ".join(element.findtext(path, "").split())):
        raise ValueError(f"<{path}> is missing")
    return text
