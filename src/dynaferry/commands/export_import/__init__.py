"""Jobs that DynamoDB runs itself: Export to S3, Import from S3 and bulk put."""
