"""The library calls for asyncio, with the same names and arguments as the blocking ones.

Cancelling a call stops its job, which can then be resumed. `read` and `changes` are not
awaited: use their results with `async for`.
"""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from dynaferry.api import (
    calls,
    exports,
    inspection,
    jobs as job_calls,
    lambdas,
    listing,
    queries,
    reads,
)
from dynaferry.api.changes import changes as changes
from dynaferry.api.reading.async_result import AsyncReading as AsyncReading
from dynaferry.api.reading.result import Reading
from dynaferry.base.async_calls import awaited

P = ParamSpec("P")
T = TypeVar("T")


def _awaitable(call: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(call)
    async def awaitable(*arguments: P.args, **keywords: P.kwargs) -> T:
        return await awaited(partial(call, *arguments, **keywords))

    awaitable.__module__ = __name__
    return awaitable


def _async_reading(call: Callable[P, Reading]) -> Callable[P, AsyncReading]:
    @wraps(call)
    def reading(*arguments: P.args, **keywords: P.kwargs) -> AsyncReading:
        return AsyncReading(call(*arguments, **keywords))

    reading.__module__ = __name__
    return reading


read = _async_reading(reads.read)

advance_position = _awaitable(job_calls.advance_position)
copy = _awaitable(calls.copy)
delete = _awaitable(calls.delete)
deploy_lambda = _awaitable(lambdas.deploy_lambda)
export = _awaitable(calls.export)
forget_job = _awaitable(job_calls.forget_job)
import_from_s3 = _awaitable(calls.import_from_s3)
init_state = _awaitable(job_calls.init_state)
inspect = _awaitable(inspection.inspect)
jobs = _awaitable(job_calls.jobs)
list_exports = _awaitable(exports.list_exports)
ls = _awaitable(listing.ls)
mark = _awaitable(calls.mark)
package_lambda = _awaitable(lambdas.package_lambda)
query = _awaitable(queries.query)
remove_lambda = _awaitable(lambdas.remove_lambda)
restore_capacity = _awaitable(job_calls.restore_capacity)
rewind = _awaitable(calls.rewind)
run = _awaitable(calls.run)
steer_job = _awaitable(job_calls.steer_job)
sync = _awaitable(calls.sync)
undo = _awaitable(calls.undo)
update = _awaitable(calls.update)
verify = _awaitable(calls.verify)
