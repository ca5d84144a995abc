"""What the schema says of a place in a suite, before the suite has been validated."""

from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel

from archbench.suite.document import Key
from archbench.suite.schema import Suite


def is_text(key: Key, kind: Any = Suite) -> bool:
    """Whether the value under `key` can only be text, as a name, a title or a path is."""
    if get_origin(kind) is Annotated:
        return is_text(key, get_args(kind)[0])
    if _holds_only_text(kind):
        return True
    if not key:
        return False
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        field = kind.model_fields.get(str(key[0]))
        return field is not None and is_text(key[1:], field.annotation)
    if get_origin(kind) in (list, dict):
        return is_text(key[1:], get_args(kind)[-1])
    return any(is_text(key, option) for option in get_args(kind))


def _holds_only_text(kind: Any) -> bool:
    parts = get_args(kind)[:1] if get_origin(kind) is Annotated else get_args(kind)
    return kind is str or (
        bool(parts) and all(part is type(None) or _holds_only_text(part) for part in parts)
    )
