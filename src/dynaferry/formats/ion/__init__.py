"""Reading and writing DynamoDB's dialect of Ion."""
