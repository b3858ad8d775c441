"""State on S3, from which a job goes on on any machine. A local folder is its working copy."""
