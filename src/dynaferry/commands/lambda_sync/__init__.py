"""Packaging and deploying the Lambda function in `dynaferry.aws_lambda`."""
