// Package gormtx joins GORM's transactions and Millrace's: [Outbox] adds events inside
// db.Transaction, and [Handler] gives a consumer's handler a *gorm.DB.
package gormtx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/gorm"

	"github.com/millrace-go/millrace/outbox"
)

// Outbox returns the transaction that tx is in, for outbox.Writer.Add. tx comes from
// db.Transaction, db.Begin, a hook or [Handler]. If it is in no transaction, Add fails.
func Outbox(tx *gorm.DB) outbox.Tx {
	if tx.Error != nil {
		return refusal{fmt.Errorf("gormtx: the *gorm.DB has failed: %w", tx.Error)}
	}
	if tx.DryRun {
		return refusal{errors.New("gormtx: the *gorm.DB is a dry run, so the event would announce nothing")}
	}
	conn := tx.Statement.ConnPool
	if prepared, ok := conn.(*gorm.PreparedStmtTX); ok {
		conn = prepared.Tx
	}
	open, ok := conn.(outbox.SQLTx[sql.Result])
	if !ok {
		return refusal{errors.New("gormtx: the *gorm.DB is in no transaction; pass the tx of db.Transaction, and not db")}
	}
	return outbox.SQL(open)
}

// refusal is an outbox.Tx that only fails.
type refusal struct{ err error }

func (r refusal) Exec(context.Context, string, ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, r.err
}

func (r refusal) Commit(context.Context) error { return r.err }

// Session returns a *gorm.DB that has db's settings and runs in tx. It leaves db as it is.
// A Transaction on the result is a savepoint.
func Session(ctx context.Context, db *gorm.DB, tx *sql.Tx) *gorm.DB {
	// It is the Context that gives the session a Statement of its own. With NewDB alone
	// it shares db's, and the next line would send all of the program's queries to tx.
	session := db.Session(&gorm.Session{NewDB: true, Context: ctx})
	session.Statement.ConnPool = tx
	return session
}

// Handler adapts a handler that takes a *gorm.DB to a consumer from middleware.NewSQL. V is
// a message for Handle, a slice of them for HandleBatch, or an event for typed.On.
func Handler[V any](db *gorm.DB, fn func(ctx context.Context, tx *gorm.DB, value V) error) func(context.Context, *sql.Tx, V) error {
	return func(ctx context.Context, tx *sql.Tx, value V) error {
		return fn(ctx, Session(ctx, db, tx), value)
	}
}
