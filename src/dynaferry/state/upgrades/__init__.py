"""All that is known about the job state of earlier releases.

dynaferry 0.1.0 stored version 1 of that state, and 0.2.0 stored version 2.

- `database` rewrites a job's database in today's form when it is opened.
- `questions` answers what can be decided only while a job runs.
- `resuming` prepares a stopped copy for its next run, or refuses it.
"""
