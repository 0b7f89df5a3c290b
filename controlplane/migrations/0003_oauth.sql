-- What the authorization server has granted: one row for all the tokens that came of one consent.
-- Digests are SHA-256 in base64url.
CREATE TABLE token_families (
    id BIGINT PRIMARY KEY,
    key_id TEXT NOT NULL,
    server TEXT NOT NULL,
    scopes TEXT NOT NULL,
    client_digest TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    code_challenge TEXT NOT NULL,
    -- Of the code, and then of the latest refresh token.
    ticket_digest TEXT NOT NULL,
    -- When the last access token expires. Null until the code is redeemed.
    access_until BIGINT,
    revoked BOOLEAN NOT NULL,
    -- When the row stops mattering. Never before access_until.
    expires_at BIGINT NOT NULL
);

CREATE INDEX token_families_by_key ON token_families (key_id);
