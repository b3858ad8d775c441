"""The one pipeline: plan, prepare, write, acknowledge, save."""
