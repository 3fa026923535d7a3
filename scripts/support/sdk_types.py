"""Checks a JSON value strictly against the types of a vendor's SDK.

The SDKs do not check requests themselves, and pydantic does not look inside their many `Iterable` fields.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict


def problems(value: Any, expected: Any, path: str = "request") -> list[str]:
    """Returns each way in which `value` is not of the type `expected`. An unknown key is one."""
    origin, arguments = get_origin(expected), get_args(expected)
    wrong = [f"{path}: {value!r:.60} is not {expected!r:.120}"]
    if expected in (Any, object):
        return []
    if hasattr(expected, "__value__"):
        aliased = expected.__value__
        return problems(value, aliased[arguments] if arguments else aliased, path)
    if origin in (Annotated, Required, NotRequired):
        return problems(value, arguments[0], path)
    if origin in (Union, UnionType):
        # The alternative that gets furthest into the value is most likely the one that was meant.
        alternatives = [problems(value, one, path) for one in arguments]
        return min(alternatives, key=lambda found: (any(one.startswith(f"{path}:") for one in found), len(found)))
    if origin is Literal:
        return [] if any(type(value) is type(one) and value == one for one in arguments) else wrong
    if is_typeddict(expected):
        return problems_of_fields(value, expected, path) if isinstance(value, dict) else wrong
    if origin is dict:
        items = value.items() if isinstance(value, dict) else None
        return wrong if items is None else [one for key, inner in items for one in problems(inner, arguments[1], f"{path}.{key}")]
    if origin is not None and issubclass(origin, Iterable) and isinstance(value, list):
        return [one for index, inner in enumerate(value) for one in problems(inner, arguments[0], f"{path}[{index}]")]
    return [] if type(value) is expected or (expected is float and type(value) is int) else wrong


@functools.cache
def fields_of(typed_dict: Any) -> dict[str, Any]:
    return get_type_hints(typed_dict, include_extras=True)


def problems_of_fields(value: dict[str, Any], typed_dict: Any, path: str) -> list[str]:
    fields = fields_of(typed_dict)
    found = [f"{path}.{key}: {typed_dict.__name__} has no such key" for key in value if key not in fields]
    for key, expected in fields.items():
        # The SDKs' annotations are strings, so `__required_keys__` knows nothing of these two markers.
        marker = get_origin(expected)
        if key in value:
            found += problems(value[key], expected, f"{path}.{key}")
        elif marker is Required or (marker is not NotRequired and key in typed_dict.__required_keys__):
            found.append(f"{path}.{key}: {typed_dict.__name__} needs this key")
    return found
