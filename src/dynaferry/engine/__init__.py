"""The runner and the pipeline, which every command uses."""
