"""What every other package uses: errors, options, reporting and concurrency."""
