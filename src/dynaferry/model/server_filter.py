"""`--filter-expression`, as a condition that a write can repeat."""

import re
from dataclasses import dataclass
from typing import Any, Self

from dynaferry.model.values import Item


@dataclass(frozen=True)
class ServerFilter:
    """A `--filter-expression`. Only the server can evaluate it, so each write repeats it."""

    expression: str
    names: dict[str, str]
    values: Item

    @classmethod
    def of(cls, parameters: dict[str, Any]) -> Self | None:
        """Take the filter from a scan's parameters, with only the placeholders that it uses."""
        expression = parameters.get("FilterExpression")
        if expression is None:
            return None
        used = set(re.findall(r"[#:]\w+", expression))
        names, values = (
            {name: content for name, content in parameters.get(kind, {}).items() if name in used}
            for kind in ("ExpressionAttributeNames", "ExpressionAttributeValues")
        )
        return cls(parenthesised(expression), names, values)


def parenthesised(expression: str) -> str:
    """Return the expression in exactly one pair of parentheses, since DynamoDB refuses two."""
    expression, depth = expression.strip(), 0
    for character in expression[:-1]:
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return f"({expression})"
    return expression
