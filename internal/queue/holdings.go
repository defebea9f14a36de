package queue

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
)

const (
	// hold is how long the lanes of a process that has died stay out of reach.
	hold       = 10 * time.Second
	renewEvery = hold / 5
	// A run has at most runRows messages, and stops at the one that takes it past runBytes.
	runRows  = 32
	runBytes = 256 << 10
)

// holdings are the lanes that a feed holds. A hold that lapses can have a message
// delivered twice at once, but never out of order: each holder starts at the
// lane's first message.
type holdings struct {
	*Feed
	running   map[*run]bool
	finished  []*run
	renewedAt time.Time
}

// exchange records the finished runs, renews the others, and takes new ones, in
// one transaction. After an error it can simply be called again.
func (h *holdings) exchange(ctx context.Context, take bool) ([]*run, error) {
	var finished, renewing []Lane
	for _, r := range h.finished {
		finished = append(finished, r.lane)
	}
	renew, careful := time.Since(h.renewedAt) >= renewEvery, false
	for r := range h.running {
		if careful = careful || r.careful; renew {
			renewing = append(renewing, r.lane)
		}
	}

	started := time.Now()
	b := h.ledger.Schema.Begin()
	if len(finished)+len(renewing) > 0 {
		lock(b, append(renewing, finished...))
	}
	if len(finished) > 0 {
		h.settle(b, finished)
	}
	if renew {
		h.renew(b, renewing)
	}
	var runs []*run
	free := h.policy.Workers - len(h.running)
	if h.handler.Load() == nil {
		free = 1 - len(h.running)
	}
	if take && free > 0 {
		// One suspect at a time, so that the next crash points to one message.
		if !careful {
			h.take(b, true, 1, &runs)
		}
		h.take(b, false, free, &runs)
	}
	if err := b.Commit(ctx, h.ledger.DB); err != nil {
		return nil, err
	}
	if h.finished = nil; renew {
		h.renewedAt = started
	}
	return runs, nil
}

// settle deletes the messages that have succeeded, records the failures, and
// lets go of the lanes. Their claims make it safe to do this after the fact.
func (h *holdings) settle(b *pg.Batch, lanes []Lane) {
	var through []int64
	var judged []Lane
	for _, r := range h.finished {
		through = append(through, 0)
		if r.done > 0 {
			through[len(through)-1] = r.deliveries[r.done-1].seq
		}
		if r.done > 0 || r.failure != nil {
			judged = append(judged, r.lane)
		}
		if f := r.failure; f != nil {
			d := r.deliveries[r.done]
			b.Queue(`UPDATE {schema}.inbox
				SET attempts = $4, error = $5, reached = $6, failed_at = now(), due_at = CASE WHEN NOT $7::boolean THEN now() + $8::interval END
				WHERE lane = $1 AND seq = $2 AND EXISTS (SELECT FROM {schema}.inbox_lanes WHERE lane = $1 AND holder = $3)`,
				r.lane[:], d.seq, h.holder, f.Attempts, pg.Text(f.Err.Error()), r.reached, f.Dead, f.Wait)
		}
	}
	b.Queue(`DELETE FROM {schema}.inbox WHERE ctid = ANY(ARRAY(
		SELECT m.ctid FROM unnest($1::bytea[], $2::bigint[]) done(lane, through),
			LATERAL (SELECT ctid FROM {schema}.inbox WHERE lane = done.lane AND seq <= through OFFSET 0) m))`, array(lanes), through)
	refresh(b, lanes)
	// Even a holder whose hold has lapsed shows by its return that it did not die.
	b.Queue(`UPDATE {schema}.inbox_lanes SET crashes = 0, careful = greatest(careful - 1, 0)
		WHERE lane = ANY($1::bytea[]) AND crashes + careful > 0`, array(judged))
	b.Queue(`UPDATE {schema}.inbox_lanes l SET holder = NULL, held_until = NULL, due_at = `+headDue+`
		WHERE lane = ANY($1::bytea[]) AND holder = $2`, array(lanes), h.holder)
}

// renew extends this feed's holds, and frees those that others have let lapse. Any
// message of a lost run may have been the cause, so as many are then run alone.
func (h *holdings) renew(b *pg.Batch, lanes []Lane) {
	b.Queue(`UPDATE {schema}.inbox_lanes SET held_until = now() + $3::interval WHERE lane = ANY($1::bytea[]) AND holder = $2`,
		array(lanes), h.holder, hold)
	b.Queue(`UPDATE {schema}.inbox_lanes l SET holder = NULL, held_until = NULL, due_at = `+headDue+`,
			crashes = crashes + 1, careful = CASE WHEN crashes + 1 >= $3 THEN $4 ELSE careful END
		WHERE lane = ANY(ARRAY(SELECT lane FROM {schema}.inbox_lanes
			WHERE held_until < now() AND consumer = $1 AND topic = $2 FOR UPDATE SKIP LOCKED))`,
		h.ledger.Consumer, h.topic, suspectCrashes, runRows)
}

// take holds lanes that are due, and loads their first messages.
func (h *holdings) take(b *pg.Batch, careful bool, limit int, runs *[]*run) {
	which, handler := `handler = $3 ORDER BY due_at`, h.handler.Load()
	if handler == nil {
		which, handler = `NOT starts_with(handler, $3)`, new(storeFirst)
	}
	rows := runRows
	if careful {
		rows = 1
	}
	var last *run
	b.Queue(`WITH taken AS (
			UPDATE {schema}.inbox_lanes SET holder = $6, held_until = now() + $7::interval, due_at = NULL
			WHERE lane = ANY(ARRAY(SELECT lane FROM {schema}.inbox_lanes
				WHERE consumer = $1 AND topic = $2 AND (careful > 0) = $4 AND due_at <= now() AND `+which+`
				LIMIT $5 FOR UPDATE SKIP LOCKED))
			RETURNING lane, handler, crashes
		) SELECT t.lane, t.handler, t.crashes, seq, coalesce(due_at <= now(), false), event_id, attempts, vouched, reached, uuid, headers, payload
		FROM taken t, LATERAL (
			SELECT *, sum(length(headers) + coalesce(length(payload), 0))
				OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
			FROM {schema}.inbox m WHERE m.lane = t.lane ORDER BY seq LIMIT $8
		) m WHERE coalesce(before, 0) < $9 ORDER BY t.lane, seq`,
		h.ledger.Consumer, h.topic, *handler, careful, limit, h.holder, hold, rows, runBytes,
	).Each(func(row pg.Row) error {
		var lane, uuid, packed, payload []byte
		var crashes int
		d := &Delivery{Queue: Queue{Ledger: h.ledger, Topic: h.topic}}
		err := row.Scan(&lane, &d.Queue.Handler, &crashes, &d.seq, &d.due, &d.ID, &d.Attempts, &d.Vouched, &d.Reached, &uuid, &packed, &payload)
		if err != nil {
			return err
		}
		d.Alone = careful || d.Attempts > 0
		d.message = message.NewMessage(string(uuid), payload)
		d.message.Metadata = headers.Unpack(packed)
		if last == nil || last.lane != Lane(lane) {
			last = &run{lane: Lane(lane), careful: careful, crashes: crashes}
			*runs = append(*runs, last)
		}
		last.deliveries = append(last.deliveries, d)
		return nil
	})
}
