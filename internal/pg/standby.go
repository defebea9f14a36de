package pg

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// When a commit's wait for a synchronous standby is cancelled, its rows become visible
// although a failover may still lose them. So before Millrace acts on a row that another
// transaction wrote, it commits some WAL of its own. A standby that has confirmed that
// commit has every earlier one.

// ErrUnconfirmed means that the synchronous standby is not known to have what was read
// or written. It is an outage: see [Unavailable].
var ErrUnconfirmed = errors.New("the synchronous standby has not confirmed")

// HasStandby is a condition that holds where commits wait for a synchronous standby. A
// statement that selects it beside its rows tells whether [Tx.Confirm] can be left out.
const HasStandby = `(current_setting('synchronous_standby_names') <> '' AND current_setting('synchronous_commit') <> 'local')`

// The server reports a cancelled wait only by a warning, so warnings must reach the client.
const waitForStandby = `SELECT set_config('client_min_messages', 'warning', true), ` + Durable + `,
	CASE WHEN ` + HasStandby + ` THEN setval('{schema}.standby_wait', 1) END`

// CommitConfirmed is Commit for a batch that reads rows to act on. If found then reports
// true, it waits until a synchronous standby has them. On pgx, where there is no such
// standby, it takes no more round trips than Commit.
func (b *Batch) CommitConfirmed(ctx context.Context, db DB, found func() bool) error {
	var standby bool
	b.Queue(`SELECT ` + HasStandby).Scan(&standby)
	return b.commit(ctx, db, func() bool { return standby && found() })
}

// suspectCommit is how long a commit takes before someone may have cancelled it as stuck.
const suspectCommit = 50 * time.Millisecond

// CommitReplicated commits a transaction whose success is about to be acknowledged. COMMIT
// also succeeds when its wait for the standby is cancelled, so a slow one is confirmed.
func CommitReplicated(ctx context.Context, tx Tx, schema Schema, last ...*Statement) error {
	started := time.Now()
	if err := tx.Commit(ctx, last...); err != nil {
		return err
	}
	if time.Since(started) < suspectCommit && ctx.Err() == nil {
		return nil
	}
	return tx.Confirm(ctx, schema)
}

func (t *pgxTx) Confirm(ctx context.Context, schema Schema) error {
	ctx, cancel := context.WithTimeout(ctx, Stalled)
	defer cancel()
	return unconfirmed(t.check(confirmOn(ctx, t.conn.PgConn(), schema)))
}

func (t *stdTx) Confirm(ctx context.Context, schema Schema) error {
	ctx, cancel := context.WithTimeout(ctx, Stalled)
	defer cancel()
	var isPgx bool
	err := raw(t.conn, func(driver any) error {
		conn, ok := driver.(interface{ Conn() *pgx.Conn })
		if !ok {
			return nil
		}
		isPgx = true
		return confirmOn(ctx, conn.Conn().PgConn(), schema)
	})
	if err == nil && !isPgx {
		err = t.confirmWithoutWarnings(ctx, schema)
	}
	return unconfirmed(t.check(err))
}

func unconfirmed(err error) error {
	if err == nil || Misconfigured(err) {
		return Explain(err)
	}
	return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
}

// confirmOn reads the server's messages itself, because pgx passes warnings only to a
// handler in the pool's config, which is the user's.
func confirmOn(ctx context.Context, conn *pgconn.PgConn, schema Schema) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	conn.Frontend().SendQuery(&pgproto3.Query{String: schema.SQL(waitForStandby)})
	err := conn.Frontend().Flush()
	var outcome error
	for err == nil {
		var msg pgproto3.BackendMessage
		msg, err = conn.ReceiveMessage(ctx)
		switch msg := msg.(type) {
		case *pgproto3.NoticeResponse:
			if msg.SeverityUnlocalized == "WARNING" {
				outcome = errors.New(msg.Message)
			}
		case *pgproto3.ErrorResponse:
			outcome = pgconn.ErrorResponseToPgError(msg)
		case *pgproto3.ReadyForQuery:
			return outcome
		}
	}
	// A server process that waits for the standby does not notice that its client has left.
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
	defer cancel()
	_ = conn.CancelRequest(closing)
	_ = conn.Close(closing)
	return err
}

// promptWait is the longest wait that confirmWithoutWarnings trusts.
const promptWait = 500 * time.Millisecond

// confirmWithoutWarnings is for drivers such as lib/pq, through which a wait that was
// cancelled from outside looks like one that ended. It takes two prompt waits in a row.
func (t *stdTx) confirmWithoutWarnings(ctx context.Context, schema Schema) error {
	for prompt := 0; prompt < 2; {
		started := time.Now()
		if _, err := t.conn.ExecContext(ctx, schema.SQL(waitForStandby)); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		prompt++
		if time.Since(started) > promptWait {
			prompt = 0
		}
	}
	return nil
}
