"""Whole jobs, run against an in-memory DynamoDB on a virtual clock, with faults and kills.

A seed decides everything about a schedule, so a failure can be repeated exactly:

    PYTHONPATH=tests .venv/bin/python -m simulation --help

To add a job, write a function in `scenarios/` and name it in `SCENARIOS`. To add a fault, write a
function in `faults.py`. A quarter of the schedules of every job keep their state on S3, and run in
the world of `portable_world.py`.
"""
