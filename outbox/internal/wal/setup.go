package wal

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jackc/pgerrcode"

	"github.com/millrace-go/millrace/internal/pg"
)

func (w *Source) check(ctx context.Context, publish bool) error {
	l, err := w.openSession(ctx, publish)
	if err == nil {
		closeAndWait(ctx, l.conn)
	}
	return err
}

// session is a replication connection to a server that has passed every check.
type session struct {
	conn *pgconn.PgConn
	// slot is a new name for a slot, and the connection's application_name.
	slot string
	// setup is the value of setupVersion that passed the check.
	setup string
}

// setupVersion changes with each change to the publication $1, even one that is
// later undone: the events committed in between are missing from the stream.
const setupVersion = `concat(current_setting('synchronous_standby_names') LIKE '%*%', (
	SELECT concat_ws('/', p.xmin,
		(SELECT xmin FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = '{schema}.outbox'::regclass),
		(SELECT xmin FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = '{schema}'::regnamespace))
	FROM pg_publication p WHERE pubname = $1))`

// openSession checks every prerequisite, so that one error can name all that are missing.
func (w *Source) openSession(ctx context.Context, publish bool) (session, error) {
	ctx, cancel := context.WithTimeout(ctx, pg.Stalled)
	defer cancel()
	found, err := w.inspect(ctx)
	if err != nil {
		return session{}, err
	}
	if publish && !found.exists && len(w.remedies(found)) == 0 {
		b := w.schema.Begin()
		b.Queue(w.createPublication())
		// Another relay may have been quicker.
		err := b.Commit(ctx, w.db)
		if state := pg.State(err); err != nil && state != pgerrcode.DuplicateObject && state != pgerrcode.UniqueViolation {
			return session{}, fmt.Errorf("create the publication: %w", err)
		}
		if found, err = w.inspect(ctx); err != nil {
			return session{}, err
		}
	}

	remedies := w.remedies(found)
	l := session{setup: found.version, slot: fmt.Sprintf("millrace_%.40s_%.12s",
		strings.ReplaceAll(string(w.schema), "-", "_"), strings.ToLower(rand.Text()))}
	var remedy string
	l.conn, remedy, err = w.connect(ctx, l.slot)
	if remedy != "" {
		remedies = append(remedies, remedy)
	}
	if len(remedies) > 0 {
		err = fmt.Errorf("%w:\n- %s", ErrSetup, strings.Join(remedies, "\n- "))
	}
	if err != nil && l.conn != nil {
		closeAndWait(ctx, l.conn)
	}
	return l, err
}

// serverSetup is what the server's settings and catalogue say.
type serverSetup struct {
	version, level     string
	slots, senders     bool
	anyStandbyWillDo   bool
	exists, mayCreate  bool
	inserts, hasTable  bool
	hasEveryRowInWhole bool
}

func (w *Source) inspect(ctx context.Context) (s serverSetup, err error) {
	b := w.schema.Snapshot()
	b.Queue(`SELECT `+setupVersion+`, current_setting('wal_level'),
			current_setting('max_replication_slots') <> '0', current_setting('max_wal_senders') <> '0',
			current_setting('synchronous_standby_names') LIKE '%*%',
			p.oid IS NOT NULL, has_database_privilege(current_database(), 'CREATE') AND pg_has_role(c.relowner, 'USAGE'),
			p.pubinsert IS TRUE, t.pubname IS NOT NULL, (t.rowfilter IS NULL AND t.attnames::text[] @> $3::text[]) IS TRUE
		FROM pg_class c
		LEFT JOIN pg_publication p ON p.pubname = $1
		LEFT JOIN pg_publication_tables t ON t.pubname = $1 AND t.schemaname = $2 AND t.tablename = 'outbox'
		WHERE c.oid = '{schema}.outbox'::regclass`, w.publication, string(w.schema), logColumns[:],
	).Scan(&s.version, &s.level, &s.slots, &s.senders, &s.anyStandbyWillDo,
		&s.exists, &s.mayCreate, &s.inserts, &s.hasTable, &s.hasEveryRowInWhole)
	if err := b.Commit(ctx, w.db); err != nil {
		return s, fmt.Errorf("check the server for WAL mode: %w", err)
	}
	return s, nil
}

func (w *Source) createPublication() string {
	return w.schema.SQL(`CREATE PUBLICATION "` + w.publication + `" FOR TABLE {schema}.outbox WITH (publish = 'insert')`)
}

func (w *Source) remedies(s serverSetup) (remedies []string) {
	add := func(format string, args ...any) {
		remedies = append(remedies, w.schema.SQL(fmt.Sprintf(format, args...)))
	}
	setting := func(name, is, want string) {
		add("%s is %s; run this and restart PostgreSQL: ALTER SYSTEM SET %[1]s = %[3]s;", name, is, want)
	}
	if s.level != "logical" {
		setting("wal_level", s.level, "logical")
	}
	if !s.slots {
		setting("max_replication_slots", "0", "10")
	}
	if !s.senders {
		setting("max_wal_senders", "0", "10")
	}
	if s.anyStandbyWillDo {
		add("synchronous_standby_names has *, so commits would count the relay as a standby that has them; " +
			"name the standbys: ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (name, ...)'; SELECT pg_reload_conf();")
	}
	switch {
	case !s.exists && !s.mayCreate:
		add("the publication is missing and this role may not create it; run as the owner of the database and the table: %s;", w.createPublication())
	case s.exists && !s.hasTable:
		add(`the publication lacks the outbox table; run: ALTER PUBLICATION "%s" ADD TABLE {schema}.outbox;`, w.publication)
	case s.exists && !s.hasEveryRowInWhole:
		add(`the publication leaves out rows or columns; run: ALTER PUBLICATION "%s" SET TABLE {schema}.outbox;`, w.publication)
	}
	if s.exists && !s.inserts {
		add(`the publication leaves out inserts; run: ALTER PUBLICATION "%s" SET (publish = 'insert');`, w.publication)
	}
	return remedies
}

// connect opens a replication connection. Trying is the only test of the
// privilege, which hosted services grant in ways of their own. The connection
// may come back with an error, for the caller to close.
func (w *Source) connect(ctx context.Context, name string) (conn *pgconn.PgConn, remedy string, err error) {
	const direct = "set WAL.Connection or --wal-database-url to the primary's own address and the pool's database"
	cfg := w.Connection.ConnConfig.Copy()
	if w.Connection.BeforeConnect != nil {
		if err := w.Connection.BeforeConnect(ctx, cfg); err != nil {
			return nil, "", fmt.Errorf("BeforeConnect, for replication: %w", err)
		}
	}
	if cfg.RuntimeParams == nil {
		cfg.RuntimeParams = map[string]string{}
	}
	cfg.RuntimeParams["replication"], cfg.RuntimeParams["application_name"] = "database", name
	cfg.BuildFrontend = burstFrontend
	if conn, err = pgconn.ConnectConfig(ctx, &cfg.Config); err == nil {
		_, err = pglogrepl.IdentifySystem(ctx, conn)
	}
	switch state := pg.State(err); {
	case state == pgerrcode.InsufficientPrivilege:
		return conn, fmt.Sprintf("the server refuses replication (%v); run: ALTER ROLE %s REPLICATION;",
			err, pgx.Identifier{cfg.User}.Sanitize()), nil
	case state == pgerrcode.ProtocolViolation || state == pgerrcode.SyntaxError:
		return conn, fmt.Sprintf("a pooler such as PgBouncer is in the way of replication (%v); %s", err, direct), nil
	case err != nil:
		return conn, "", fmt.Errorf("connect for replication: %w", err)
	}

	var same bool
	b := w.schema.Begin()
	b.Queue(`SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = $1 AND datname = current_database())`, name).Scan(&same)
	if err := b.Commit(ctx, w.db); err != nil {
		return conn, "", fmt.Errorf("find the replication connection: %w", err)
	}
	if !same {
		remedy = "the replication connection and the pool lead to different databases; " + direct
	}
	return conn, remedy, nil
}

const closeTimeout = 2 * time.Second

// closeAndWait waits for pgx to cancel what the server is doing, which ends the slot.
func closeAndWait(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	_ = conn.Close(ctx)
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}
