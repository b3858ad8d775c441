"""PartiQL's `INSERT` and `UPDATE`, each turned into the request of the write that it stands for."""

import re

from simulation.dynamodb.errors import ServiceError, invalid
from simulation.dynamodb.writes import Write

_INSERT = re.compile(r'INSERT INTO "([^"]+)" VALUE \{(.*)\}')
_UPDATE = re.compile(r'UPDATE "([^"]+)" (.*)')
_MEMBER = re.compile(r"'([^']*)': \?")
_ACTION = r"SET #\d+ = :\d+|REMOVE #\d+"
_CODES = {
    "ConditionalCheckFailedException": "ConditionalCheckFailed",
    "ValidationException": "ValidationError",
    "ItemCollectionSizeLimitExceededException": "ItemCollectionSizeLimitExceeded",
    "ResourceNotFoundException": "ResourceNotFound",
}


def execute(entry, find_table):
    """Return the statement's response, and its table with the units that it reports."""
    text = entry["Statement"]
    try:
        if match := _INSERT.fullmatch(text):
            write = _insert(find_table(match[1]), match[2], entry)
        elif match := _UPDATE.fullmatch(text):
            write = _update(find_table(match[1]), match[2], entry)
        else:
            raise NotImplementedError(text)
        write.prepare()
    except ServiceError as error:
        code = _CODES[error.code]
        if code == "ConditionalCheckFailed" and text.startswith("INSERT"):
            return {"Error": {"Code": "DuplicateItem"}}, {}
        return {"Error": {"Code": code, "Message": error.message, **error.fields}}, {}
    return {"TableName": write.table.name}, {write.table: write.commit()}


def _insert(table, members, entry):
    names = _MEMBER.findall(members)
    if _MEMBER.sub("", members).strip(", ") or len(names) != len(entry["Parameters"]):
        raise invalid("Statement wasn't well formed")
    request = {
        "Item": dict(zip(names, entry["Parameters"], strict=True)),
        "ConditionExpression": "attribute_not_exists(#key)",
        "ExpressionAttributeNames": {"#key": table.key_names[0]},
    }
    return Write(table, "Put", request)


def _update(table, text, entry):
    names, values = {}, {}

    def placeholder(match):
        found, mark = (values, ":") if match[0] == "?" else (names, "#")
        found[f"{mark}{len(found)}"] = match[1]
        return f"{mark}{len(found) - 1}"

    actions, _, where = re.sub(r'"([^"]*)"|\?', placeholder, text).partition(" WHERE ")
    if re.sub(_ACTION, "", actions).strip() or len(values) != len(entry["Parameters"]):
        raise invalid("Statement wasn't well formed")
    values = dict(zip(values, entry["Parameters"], strict=True))
    clauses = {}
    for action in re.findall(_ACTION, actions):
        clause, _, rest = action.partition(" ")
        clauses.setdefault(clause, []).append(rest)
    # Only a comparison outside all brackets can name the item. An absent item then fails it.
    fixed = re.findall(r"(?:^|AND )(#\d+) = (:\d+)", where.partition("(")[0])
    key = {names[name]: values[value] for name, value in fixed if names[name] in table.key_names}
    where = re.sub(r"(#\d+) IS NOT MISSING", r"attribute_exists(\1)", where)
    request = {
        "Key": key,
        "UpdateExpression": " ".join(f"{one} {','.join(all)}" for one, all in clauses.items()),
        "ConditionExpression": re.sub(r"(#\d+) IS MISSING", r"attribute_not_exists(\1)", where),
        "ExpressionAttributeNames": names,
        "ExpressionAttributeValues": values,
        "ReturnValuesOnConditionCheckFailure": entry.get("ReturnValuesOnConditionCheckFailure"),
    }
    return Write(table, "Update", request)
