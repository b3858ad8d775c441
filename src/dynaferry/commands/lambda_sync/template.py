"""The CloudFormation template that `lambda package` writes and `lambda deploy` runs."""

from typing import Any

Json = dict[str, Any]

HANDLER = "dynaferry.aws_lambda.handler"
_NO_VALUE = {"Ref": "AWS::NoValue"}
_QUEUE_RETENTION_SECONDS = 14 * 86400
# The function retries an error of the target until its time is up. This many tries of this length
# outlast the day for which a stream keeps a record.
_TIMEOUT_SECONDS = 900
_RETRIES = 100


def template(bundle_name: str, shape: str) -> Json:
    """Return the template. `shape` is the value of the function's `SHAPE` variable."""
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "dynaferry: apply a DynamoDB table's stream to another table",
        "Parameters": _parameters(bundle_name),
        "Conditions": {
            "NoName": _is_empty("Name"),
            "NoTargetTable": _is_empty("TargetTable"),
            "NoTargetRegion": _is_empty("TargetRegion"),
            "NoTargetRole": _is_empty("TargetRoleArn"),
            "NoFailureQueue": _is_empty("FailureQueueArn"),
            "ReadsSource": {"Fn::Equals": [_ref("ReadSource"), "true"]},
        },
        "Resources": {
            "Logs": _logs(),
            "Failures": _failure_queue(),
            "Role": _role(),
            "Function": _function(shape),
            "Mapping": _mapping(),
        },
        "Outputs": {
            "FailureQueue": {
                "Condition": "NoFailureQueue",
                "Description": "Gets a message for each batch that was given up on",
                "Value": _ref("Failures"),
            },
        },
    }


def _parameters(bundle_name: str) -> Json:
    def text(description: str, **more: Any) -> Json:
        return {"Type": "String", "Description": description, **more}

    def optional(description: str) -> Json:
        return text(description, Default="")

    return {
        "SourceStreamArn": text("Stream of the table to migrate"),
        "TargetTableArn": text("Table to write to"),
        "CodeBucket": text("Bucket that holds the bundle"),
        "CodeKey": text("Key of the bundle", Default=bundle_name),
        "NotBefore": text("Ignore changes before this time, in seconds since 1970", Default="0"),
        "Name": optional("Name of the function, its role and its queue, if not generated"),
        "TargetTable": optional("What the function calls the target, if not its ARN"),
        "TargetRegion": optional("Region of the target, if not that of its ARN"),
        "TargetRoleArn": optional("Role to assume for writing to the target"),
        "TargetEndpointUrl": optional("Endpoint of the target, if not AWS's own"),
        "FailureQueueArn": optional("Existing queue for failed batches, in place of a new one"),
        "ReadSource": text(
            "Whether the function may read the source, as a stream without new images needs",
            Default="true",
            AllowedValues=["true", "false"],
        ),
    }


def _logs() -> Json:
    # A named function logs to /aws/lambda/NAME, which Lambda makes and which outlives the stack.
    # The role could not name that group for a generated name, as the function depends on the role.
    return {
        "Type": "AWS::Logs::LogGroup",
        "Condition": "NoName",
        "DeletionPolicy": "Delete",
        "UpdateReplacePolicy": "Delete",
        "Properties": {"RetentionInDays": 30},
    }


def _failure_queue() -> Json:
    return {
        "Type": "AWS::SQS::Queue",
        "Condition": "NoFailureQueue",
        # Its messages are the only sign that the target lacks changes.
        "DeletionPolicy": "Retain",
        "UpdateReplacePolicy": "Retain",
        "Properties": {
            "QueueName": _if("NoName", _NO_VALUE, _ref("Name")),
            "MessageRetentionPeriod": _QUEUE_RETENTION_SECONDS,
            "SqsManagedSseEnabled": True,
        },
    }


def _role() -> Json:
    stream = _ref("SourceStreamArn")
    source = _split(stream, "/stream/", 0)
    write_target = _allow(
        "dynamodb",
        ["DescribeTable", "DescribeTimeToLive", "BatchWriteItem"],
        _ref("TargetTableArn"),
    )
    assume_role = _allow("sts", ["AssumeRole"], _ref("TargetRoleArn"))
    named_logs = {
        "Fn::Sub": "arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}"
        ":log-group:/aws/lambda/${Name}:*",
    }
    logs = _if("NoName", _arn("Logs"), named_logs)
    # A table's key can be replaced at any time. Through DynamoDB alone, the role reaches only the
    # keys of the tables that it may use.
    decrypt = _allow("kms", ["Decrypt"], {"Fn::Sub": "arn:${AWS::Partition}:kms:*:*:key/*"})
    decrypt["Condition"] = {"StringLike": {"kms:ViaService": "dynamodb.*.amazonaws.com"}}
    grants = [
        _allow("dynamodb", ["DescribeStream", "GetRecords", "GetShardIterator"], stream),
        # This action has no resource of its own.
        _allow("dynamodb", ["ListStreams"], "*"),
        _if("ReadsSource", _allow("dynamodb", ["GetItem"], source), _NO_VALUE),
        _if("NoTargetRole", write_target, assume_role),
        decrypt,
        _allow("sqs", ["SendMessage"], _failure_queue_arn()),
        _allow("logs", ["CreateLogGroup", "CreateLogStream", "PutLogEvents"], logs),
    ]
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": "lambda.amazonaws.com"},
        "Action": "sts:AssumeRole",
    }
    return {
        "Type": "AWS::IAM::Role",
        "Properties": {
            "RoleName": _if("NoName", _NO_VALUE, _ref("Name")),
            "AssumeRolePolicyDocument": _policy([trust]),
            "Policies": [{"PolicyName": "dynaferry", "PolicyDocument": _policy(grants)}],
        },
    }


def _function(shape: str) -> Json:
    target = _ref("TargetTableArn")
    variables = {
        "TARGET_TABLE": _if("NoTargetTable", target, _ref("TargetTable")),
        "TARGET_REGION": _if("NoTargetRegion", _split(target, ":", 3), _ref("TargetRegion")),
        "TARGET_ROLE_ARN": _ref("TargetRoleArn"),
        "TARGET_ENDPOINT_URL": _ref("TargetEndpointUrl"),
        "SHAPE": shape,
        "NOT_BEFORE": _ref("NotBefore"),
    }
    return {
        "Type": "AWS::Lambda::Function",
        "Properties": {
            "FunctionName": _if("NoName", _NO_VALUE, _ref("Name")),
            "Runtime": "python3.13",
            "Handler": HANDLER,
            "Timeout": _TIMEOUT_SECONDS,
            "MemorySize": 256,
            "Role": _arn("Role"),
            "Code": {"S3Bucket": _ref("CodeBucket"), "S3Key": _ref("CodeKey")},
            "Environment": {"Variables": variables},
            "LoggingConfig": _if("NoName", {"LogGroup": _ref("Logs")}, _NO_VALUE),
        },
    }


def _mapping() -> Json:
    return {
        "Type": "AWS::Lambda::EventSourceMapping",
        "Properties": {
            "EventSourceArn": _ref("SourceStreamArn"),
            "FunctionName": _ref("Function"),
            # LATEST can miss records while the mapping is being set up.
            "StartingPosition": "TRIM_HORIZON",
            "BatchSize": 500,
            "FunctionResponseTypes": ["ReportBatchItemFailures"],
            "MaximumRetryAttempts": _RETRIES,
            "BisectBatchOnFunctionError": True,
            "DestinationConfig": {"OnFailure": {"Destination": _failure_queue_arn()}},
        },
    }


def _failure_queue_arn() -> Json:
    return _if("NoFailureQueue", _arn("Failures"), _ref("FailureQueueArn"))


def _policy(statements: list[Json]) -> Json:
    return {"Version": "2012-10-17", "Statement": statements}


def _allow(service: str, actions: list[str], resource: Json | str) -> Json:
    return {
        "Effect": "Allow",
        "Action": [f"{service}:{action}" for action in actions],
        "Resource": resource,
    }


def _ref(name: str) -> Json:
    return {"Ref": name}


def _arn(resource: str) -> Json:
    return {"Fn::GetAtt": [resource, "Arn"]}


def _if(condition: str, then: Json, otherwise: Json) -> Json:
    return {"Fn::If": [condition, then, otherwise]}


def _is_empty(parameter: str) -> Json:
    return {"Fn::Equals": [_ref(parameter), ""]}


def _split(text: Json, separator: str, index: int) -> Json:
    return {"Fn::Select": [index, {"Fn::Split": [separator, text]}]}
