"""The job behind `read`, which hands the items of any source to Python."""
