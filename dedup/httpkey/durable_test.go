package httpkey_test

import (
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/dedup/httpkey"
)

func TestAStoredResponseCommitsDurably(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.Exec(t, `CREATE FUNCTION {schema}.require_durable() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN ASSERT current_setting('synchronous_commit') = 'on'; RETURN NULL; END $$`)
	s.Exec(t, `CREATE CONSTRAINT TRIGGER durable AFTER INSERT ON {schema}.http_keys INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION {schema}.require_durable()`)
	h := s.handle(httpkey.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		_, err := tx.Exec(r.Context(), `SET LOCAL synchronous_commit = off`)
		require.NoError(t, err)
		return s.place(w, r, tx)
	})
	requireFirst(t, post(h, "k", "a book"))
}
