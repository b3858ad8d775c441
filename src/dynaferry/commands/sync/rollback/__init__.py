"""`sync --reversible`: carrying changes back to the old table after a cut-over."""
