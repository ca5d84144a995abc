"""Writes suites/suite.schema.json from the suite's types and the manual: python docs/make_schema.py"""

import json
import re
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit

from archbench.suite.schema import Suite
from archbench_zoo import MODELS

DOCS = Path(__file__).parent
FILE = DOCS.parent / "suites/suite.schema.json"
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
TEXT = {"type": ["string", "number"]}
NULL = {"type": "null"}  # which gives a key its default
PERCENTAGE = {"anyOf": [{"type": "string", "pattern": r"^\s*\+?(\d+\.?\d*|\.\d+)\s*%\s*$"}, {"const": 0}]}
PERCENTAGES = {
    "Latency": ["interval"],
    "Limits": ["limit", "params", "macs"],
    "Gate": ["limit", "params", "macs"],
}


class AsTyped(GenerateJsonSchema):
    def callable_schema(self, schema):
        raise PydanticOmit

    def field_title_should_be_set(self, schema):
        return False


def plain(node):
    """pydantic gives a bound that follows a validator its own name."""
    if isinstance(node, list):
        return list(map(plain, node))
    return {BOUNDS.get(k, k): plain(v) for k, v in node.items()} if isinstance(node, dict) else node


def meanings():
    """By dotted key, from the tables of suites.md. `.batch` continues the key before it."""
    for keys, meaning in re.findall(
        r"^\| (`.+?) \|.*?\| (.+) \|$", (DOCS / "suites.md").read_text("utf-8"), re.M
    ):
        key = ""
        for part in re.findall("`(.+?)`", keys):
            key = key.rpartition(".")[0] + part if part[0] == "." else part
            yield key, re.sub(r"\[(.+?)\]\(.+?\)", r"\1", meaning)


def schema():
    whole = plain(Suite.model_json_schema(schema_generator=AsTyped))
    sections, described = whole["$defs"], dict(meanings())
    model = {"type": "string", "examples": list(MODELS)}
    for name, keys in PERCENTAGES.items():
        for key in keys:
            default = sections[name]["properties"][key]["default"]
            sections[name]["properties"][key] = PERCENTAGE | {"default": default and f"{100 * default:g}%"}
    sections["Data"]["properties"]["classes"] = {
        "type": ["array", "object"],
        "items": TEXT,
        "additionalProperties": {"type": ["string", "number", "array"], "items": TEXT},
    }
    for name in ("Row", "Step"):
        sections[name]["properties"] |= {"model": model, "name": TEXT, "train": {"$ref": "#/$defs/Train"}}
    del sections["Row"]["required"]  # `detections` or a grid may stand for the model

    homes = {"Suite": "", "Row": "models[].", "Augment": "train.augment."}
    for section in (whole, *sections.values()):
        above = homes.get(section["title"], f"{section['title'].lower()}.")
        for key, own in section["properties"].items():
            default = own.pop("default", None)
            options = [option for option in own.get("anyOf", [own]) if option != NULL]
            section["properties"][key] = {
                "anyOf": [*options, NULL],
                **({} if default is None or isinstance(default, dict) else {"default": default}),
                **({"description": described[above + key]} if above + key in described else {}),
            }
    sections["Row"] = {"anyOf": [model, sections["Row"]]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **whole, "title": "archbench suite"}


if __name__ == "__main__":
    FILE.write_text(json.dumps(schema(), indent=1, ensure_ascii=False) + "\n", "utf-8")
