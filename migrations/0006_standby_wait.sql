-- A commit waits for a synchronous standby only if its transaction wrote WAL. Setting a
-- sequence does, and leaves no dead row, no lock to wait for and no change for logical
-- decoding. The value means nothing, so every role that can use the schema may set it.
CREATE SEQUENCE {schema}.standby_wait;
GRANT UPDATE ON SEQUENCE {schema}.standby_wait TO PUBLIC;
