-- These rows are in the job's state.db.
CREATE TABLE documents (name TEXT PRIMARY KEY, json BLOB);
INSERT INTO documents VALUES ('rewind range', '{"at":1000,"until":2000}');
INSERT INTO documents VALUES (
    'rewind findings',
    '{"read_until":2100.5,"not_chosen":1,"changed_back":2,"expired":3,"entries_found":""}'
);
-- This table is its rewind.db.
CREATE TABLE pairs (
    number INTEGER PRIMARY KEY, key BLOB UNIQUE, before BLOB, after BLOB, written_since INTEGER
);
INSERT INTO pairs VALUES (
    1,
    CAST('["a"]' AS BLOB),
    CAST('{"id":{"S":"a"},"n":{"N":"1"}}' AS BLOB),
    CAST('{"id":{"S":"a"},"n":{"N":"2"}}' AS BLOB),
    0
);
