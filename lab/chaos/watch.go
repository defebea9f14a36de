//go:build unix

package main

import (
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/lab/chaos/check"
)

// write commits some events for each key that no writer has locked.
func (s *system) write(ctx context.Context, each int, ranges ...keyRange) error {
	return s.until(ctx, func() error {
		return pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
			// A crash must not take back events that the harness waits for.
			_, err := tx.Exec(ctx, `SET LOCAL synchronous_commit = on`)
			for _, r := range ranges {
				for i := 0; i < each && err == nil; i++ {
					err = addEvents(ctx, tx, r.topic, r.from, r.count(), "SKIP LOCKED")
				}
			}
			return err
		})
	})
}

// watch gives each key some events, and waits for their effects while the caller keeps
// its fault in place. Other faults end by themselves, so they can only delay that.
// How far the keys got within the patience goes to the checker.
func (s *system) watch(ctx context.Context, f fault, each int, ranges ...keyRange) error {
	if err := s.write(ctx, each, ranges...); err != nil {
		return err
	}
	var watched []int
	spell := check.Spell{Name: f.kind}
	for _, r := range ranges {
		for key := r.from; key < r.to; key++ {
			watched, spell.Keys = append(watched, key), append(spell.Keys, check.Progress{Topic: r.topic})
		}
	}
	err := s.until(ctx, func() error {
		return s.eachTurn(ctx, "sources", watched, func(i int, turn int64) { spell.Keys[i].Written = turn })
	})
	if err != nil {
		return err
	}
	var unread error
	_ = s.until(ctx, func() error { // a stall is for the checker to report
		unread = s.eachTurn(ctx, "sinks", watched, func(i int, turn int64) { spell.Keys[i].Handled = turn })
		if stalls := spell.Stalls(); len(stalls) > 0 {
			return errors.New(strings.Join(stalls, "; "))
		}
		return unread
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	s.spells = append(s.spells, spell)
	return unread
}

// eachTurn calls set with the index of each key, and its turn in the table.
func (s *system) eachTurn(ctx context.Context, table string, keys []int, set func(i int, turn int64)) error {
	var i int
	var turn int64
	rows, _ := s.db.Query(ctx, `SELECT n - 1, turn FROM unnest($1::int[]) WITH ORDINALITY w(key, n) JOIN `+table+` USING (key)`, keys)
	_, err := pgx.ForEachRow(rows, []any{&i, &turn}, func() error {
		set(i, turn)
		return nil
	})
	return err
}
