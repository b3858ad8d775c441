"""Where bytes live: local files, S3 objects and pipes."""
