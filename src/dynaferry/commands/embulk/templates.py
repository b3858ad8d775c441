"""Rendering the Liquid in a job file.

Values are filled in after the YAML is parsed, so that no value can be taken for YAML.
"""

import os
import re
import uuid
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TextIO, cast

from liquid import Environment, FalsyStrictUndefined, RenderContext
from liquid.builtin.output import Output, OutputNode
from liquid.builtin.tags.capture_tag import CaptureNode, CaptureTag
from liquid.builtin.tags.echo_tag import EchoNode, EchoTag
from liquid.exceptions import LiquidError, UndefinedError
from liquid.loader import BaseLoader, TemplateSource
from liquid.stringify import to_liquid_string

from dynaferry.base.errors import DynaferryError, quoted

_PLACEHOLDER = re.compile(r"env[0-9a-f]{32}")
_COMMENTED_INCLUDE = re.compile(r"(?m)^[ \t]*#.*\{%-?\s*include\b.*")


class Template(Environment):
    """Renders a job file with a placeholder for each `{{ }}`, and fills those in afterwards."""

    loop_iteration_limit = 100_000
    output_stream_limit = 8 << 20

    def __init__(self, path: Path, read: Callable[[Path], str]) -> None:
        super().__init__(
            loader=_Includes(path.parent, read),
            undefined=_Unset,
            globals={"env": dict(os.environ)},
        )
        for tag in (_Output, _Echo, _Capture):
            self.add_tag(tag)
        for name in self.filters.keys() - {"default"}:
            self.filters[name] = _refusing_unset(self.filters[name])
        # `cycle` would write its arguments straight into the YAML.
        del self.tags["cycle"]
        self._path = path
        self._values: dict[str, str | UndefinedError] = {}
        # These messages explain each value that `filled` could not fill in.
        self.unset: list[str] = []

    def with_placeholders(self, text: str) -> str:
        try:
            return self.from_string(_COMMENTED_INCLUDE.sub("", text), path=self._path).render()
        except UndefinedError as error:
            raise DynaferryError(f"{self._path}: {error.message}") from None
        except LiquidError as error:
            # The error does not quote the line, which may hold a secret key.
            where = str(error.template_name or self._path)
            if error.token and error.token.start_index >= 0:
                line = error.token.source.count("\n", 0, error.token.start_index) + 1
                where += f", line {line},"
            raise DynaferryError(
                f"{where} has Liquid that cannot be run: {error.message}. Correct it."
            ) from None

    def placeholder(self, value: str | UndefinedError) -> str:
        token = f"env{uuid.uuid4().hex}"
        self._values[token] = value
        return token

    def filled(self, text: str) -> str:
        def value_of(token: re.Match[str]) -> str:
            value = self._values.get(token[0], token[0])
            if isinstance(value, str):
                return value
            self.unset.append(str(value.message))
            return token[0]

        return _PLACEHOLDER.sub(value_of, text)


class _Unset(FalsyStrictUndefined):
    """A variable that `if` and `default` may ask about, and that is otherwise an error."""

    def __init__(self, name: str, **details: Any) -> None:
        super().__init__(name, **details)
        variable = re.search(r"\benv\W+(\w+)", details.get("hint") or "")
        self.msg = (
            f"The environment variable {variable[1]} is not set. Set it."
            if variable
            else f"{quoted(name)} has no value. Write env.{name} for an environment variable, or "
            "put text in quotes."
        )


def _refusing_unset(filter: Callable[..., Any]) -> Callable[..., Any]:
    """Make a filter refuse an unset variable, which some would take for 0 or for empty text."""

    @wraps(filter)
    def checked(*arguments: Any, **named: Any) -> Any:
        for argument in arguments:
            if type(argument) is _Unset:
                raise UndefinedError(argument.msg, token=None)
        return filter(*arguments, **named)

    return checked


class _Includes(BaseLoader):
    """Finds includes as Embulk does: `sub/db` is `sub/_db.yml.liquid` in the job file's folder."""

    def __init__(self, folder: Path, read: Callable[[Path], str]) -> None:
        self._folder = folder
        self._read = read

    def get_source(self, env: Environment, template_name: str, **_: Any) -> TemplateSource:
        folder, _slash, name = template_name.rpartition("/")
        path = self._folder / folder / f"_{name}.yml.liquid"
        if not path.is_file():
            raise DynaferryError(
                f"The job includes {quoted(template_name)}, but there is no {path}. Put it there."
            )
        return TemplateSource(_COMMENTED_INCLUDE.sub("", self._read(path)), name, None)


class _OutputNode(OutputNode):
    def render_to_output(self, context: RenderContext, buffer: TextIO) -> int:
        value: str | UndefinedError
        try:
            value = to_liquid_string(self.expression.evaluate(context), autoescape=False)
        except UndefinedError as error:
            # The error is held back, as the value may be in a comment or in an unused section.
            value = error
        return buffer.write(cast(Template, context.env).placeholder(value))


class _EchoNode(_OutputNode, EchoNode):
    pass


class _CaptureNode(CaptureNode):
    def render_to_output(self, context: RenderContext, buffer: TextIO) -> int:
        captured = context.get_buffer(buffer)
        self.block.render(context, captured)
        # Filters and conditions must see the text itself.
        context.assign(self.name, cast(Template, context.env).filled(captured.getvalue()))
        return 0


class _Output(Output):
    node_class = _OutputNode


class _Echo(EchoTag):
    node_class = _EchoNode


class _Capture(CaptureTag):
    node_class = _CaptureNode
