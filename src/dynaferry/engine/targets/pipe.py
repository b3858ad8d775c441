"""Standard output as a target."""

from dynaferry.base.catalog import FORMATS
from dynaferry.connectors.files.sink import FileSink, PipeSink
from dynaferry.connectors.sink import Sink
from dynaferry.engine.targets.contract import TargetIdentity
from dynaferry.engine.targets.paths import PathTarget


class PipeTarget(PathTarget):
    """A target that prints lines as they are read, or at the end if the format needs every item."""

    @property
    def identity(self) -> TargetIdentity:
        unresumable = "its output is a pipe" if FORMATS[self.format].line_encoder else None
        return TargetIdentity(id="-", location=None, format=self.format, unresumable=unresumable)

    async def open_sink(self) -> Sink:
        if line_encoder := FORMATS[self.format].line_encoder:
            return PipeSink(line_encoder, self.output)
        return FileSink(self.store, self.format, self.output, self.state)

    def state_after_failure(self) -> str:
        return ""
