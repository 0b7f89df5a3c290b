-- The last that were fetched from each outside issuer. They are public.
CREATE TABLE signing_keys (
    source TEXT PRIMARY KEY,
    json TEXT NOT NULL
);
