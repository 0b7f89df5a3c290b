ALTER TABLE keys ADD COLUMN monthly_quota BIGINT;

CREATE INDEX keys_by_age ON keys (created_at, id);
CREATE INDEX variables_by_owner ON variables (owner);
CREATE INDEX recollections_by_caller ON recollections (caller);

-- Servers that were declared through the API.
CREATE TABLE servers (
    name TEXT PRIMARY KEY,
    -- JSON, sealed: the entry, and whether it came with a whole configuration.
    pushed BLOB NOT NULL
);

-- Files that were applied, which hosted servers must not read.
CREATE TABLE hidden_files (
    path TEXT PRIMARY KEY
);

CREATE TABLE usage (
    -- As 2027-01.
    month TEXT NOT NULL,
    server TEXT NOT NULL,
    -- A key's id, a subject's, or `(anonymous)`.
    caller TEXT NOT NULL,
    method TEXT NOT NULL,
    tool TEXT NOT NULL,
    calls BIGINT NOT NULL,
    errors BIGINT NOT NULL,
    microseconds BIGINT NOT NULL,
    PRIMARY KEY (month, server, caller, method, tool)
);

CREATE INDEX usage_by_caller ON usage (month, caller);

-- The `sub` claims of outside issuers' tokens, by the caller's id.
CREATE TABLE subjects (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL
);

-- Those in other processes.
CREATE TABLE data_planes (
    id TEXT PRIMARY KEY,
    -- JSON.
    introduction TEXT NOT NULL,
    is_local BOOLEAN NOT NULL,
    is_joined BOOLEAN NOT NULL,
    -- When it last joined or left.
    changed_at BIGINT NOT NULL,
    -- The number of its last batch that is in `usage`.
    last_batch BIGINT NOT NULL DEFAULT 0
);
