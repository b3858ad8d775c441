"""Talking to AWS: credentials, the DynamoDB client and table definitions."""
