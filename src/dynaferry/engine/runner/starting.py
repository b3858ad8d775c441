"""Deciding from the records whether a run starts its job, continues it, or is refused."""

from typing import Any

from dynaferry.engine.runner.claims import deal_with_other_jobs, is_new_job, start_or_resume
from dynaferry.engine.runner.repeats import (
    finished_record,
    refuse_second_run,
    refuse_unless_state_lasts,
)
from dynaferry.engine.runner.steps import Steps
from dynaferry.spec.identity import JobIdentity, digest_of
from dynaferry.state.finished import remember
from dynaferry.state.jobs import JobState
from dynaferry.state.locks import exclusively


async def start(steps: Steps[Any], state: JobState, identity: JobIdentity) -> None:
    """Start or resume the job, and give the steps its state."""
    spec, name, run = steps.spec, steps.spec.run_name, None
    # The same job with its files in another folder has another id, and so another lock.
    for lock in [*identity.whole_signatures, *([digest_of(name)] if name else [])]:
        refusal = "This job is already running, from another folder. Wait for it, or stop it."
        steps.resources.enter_context(exclusively(f"work-{lock}", refusal))
    if name:
        from dynaferry.engine.runner.named_runs import named_run

        run = await named_run(steps, state)
    if is_new_job(state.record, identity, name):
        remember_job(state, None)
        # A refused run must leave that job its state, so that it can still finish its clean-up.
        refuse_second_run(spec, identity)
        state.clear()
    earlier = state.record
    state.rerun = earlier.started
    if not state.rerun:
        refuse_second_run(spec, identity)
    options = steps.review(state)
    if not state.rerun:
        deal_with_other_jobs(identity, options, steps.reporter)
        # Each of many tables is checked by itself.
        if identity.repeats_updates and not spec.has_many_tables:
            refuse_unless_state_lasts(spec)
    if options.restart and earlier.unfinished_name not in (None, name):
        # If that name were forgotten, a late retry of it would start again, on top of this run.
        remember_job(state, None)
    state.resumed = start_or_resume(state, identity, options, run, steps.reporter)
    steps.state = state


def remember_job(state: JobState, result: Any) -> None:
    """Keep a record of a job that has ended, if a later run will need one."""
    record = state.record
    if record.migration.lineage and not record.migration.is_over:
        return
    if record.run:
        from dynaferry.engine.runner.named_runs import with_result

        remember(with_result(finished_record(state), result))
    elif record.signatures:
        remember(finished_record(state))
