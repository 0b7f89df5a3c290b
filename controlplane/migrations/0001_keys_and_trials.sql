-- Times are milliseconds since 1970. Lists are JSON arrays of strings.
CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    digest BLOB NOT NULL,
    servers TEXT NOT NULL,
    scopes TEXT NOT NULL,
    operator BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    revoked_at BIGINT
);

CREATE UNIQUE INDEX unrevoked_key_names ON keys (name) WHERE revoked_at IS NULL;

-- The last definition of each server that was tried and worked.
CREATE TABLE trials (
    server TEXT PRIMARY KEY,
    definition BLOB NOT NULL,
    tools BIGINT NOT NULL
);

CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    value BLOB NOT NULL
);
