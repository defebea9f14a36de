package store

import (
	"context"
	"strconv"
	"time"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
)

// A lane is worked on by whoever holds it. A hold that lapses can have a message delivered
// twice at once, but never out of order: each holder starts at the lane's first message.

const (
	// HoldFor is how long the lanes of a process that has died stay out of reach.
	HoldFor = 10 * time.Second
	// A lane is suspect once its holder has died suspectCrashes times in a row, and until its
	// first message has run. Any message that the holder had may be the cause, so up to maxRows
	// of them are taken one at a time, and meanwhile one more death makes it suspect again.
	suspectCrashes = 2
	// FatalCrashes is how often in a row a lane's holder may die before its first message is a dead letter.
	FatalCrashes = 4
	// maxExcused bounds the crashes that a slow message is excused, since it may be a slow killer.
	maxExcused = 8
	// A take loads about takeRows messages, and from minRows to maxRows of each lane.
	takeRows = 4096
	minRows  = 32
	maxRows  = 1024
)

// Held is a lane that has been taken, with its first messages.
type Held struct {
	Lane    Lane
	Handler string
	// Crashes counts the holders in a row that never came back.
	Crashes int
	// Suspect: it has one message, which is to have a transaction of its own.
	Suspect bool
	// Excusable: its next crash may still be excused. See [Exchange].
	Excusable bool
	Messages  []Stored

	// The holder sets these before it returns the lane. Done counts the messages that are
	// finished with, and Failure is that of the next one, if it failed.
	Done    int
	Failure *retry.Failure
}

// OnLastChance reports whether one more crash would make the lane's first message a dead letter.
func (h *Held) OnLastChance() bool { return h.Crashes >= FatalCrashes-1 }

// Stored is a message in the inbox.
type Stored struct {
	Content
	Progress
	Seq      int64
	ID       string
	Attempts int
	Due      bool
	// Failed: it has failed before, whether or not that counted as an attempt.
	Failed bool
	// Age is how long ago it was stored.
	Age time.Duration
}

// Exchange is one transaction in which a holder returns lanes, renews its hold on others,
// and takes new ones. After an error it can simply be made again.
type Exchange struct {
	Holder string
	Return []*Held
	// Renew has Keep renewed, and the lanes that others have let lapse freed.
	Renew bool
	Keep  []Lane
	// Excuse has those of Keep whose next crash is not to count.
	Excuse []Lane
	// Take is the most lanes to take. TakeBytes is the most bytes in all and LaneBytes of one
	// lane, and each is passed by at most one message a lane.
	Take, TakeBytes, LaneBytes int
	// TakeSuspects is the most suspect lanes to take as well. Those on their last chance come
	// after the others, and only with LastChance.
	TakeSuspects int
	LastChance   bool
	// AnyHandler takes the lanes of any handler of the topic, in place of the queue's.
	AnyHandler bool
}

// Exchange makes the exchange, and returns the lanes that it took.
func (q Queue) Exchange(ctx context.Context, x Exchange) ([]*Held, error) {
	var returned []Lane
	for _, held := range x.Return {
		returned = append(returned, held.Lane)
	}
	b := q.Schema.Begin()
	if len(returned)+len(x.Keep) > 0 {
		lock(b, append(x.Keep, returned...))
	}
	if len(returned) > 0 {
		returnLanes(b, x, returned)
	}
	if x.Renew {
		q.renew(b, x)
	}
	var taken []*Held
	if x.TakeSuspects > 0 {
		q.take(b, x, true, &taken)
	}
	if x.Take > 0 {
		q.take(b, x, false, &taken)
	}
	if err := b.Commit(ctx, q.DB); err != nil {
		return nil, err
	}
	return taken, nil
}

// returnLanes deletes the messages that are done, records the failures, and lets go of the
// lanes. The messages' claims make it safe to do this after the fact.
func returnLanes(b *pg.Batch, x Exchange, lanes []Lane) {
	n := len(lanes)
	first, through, survived := make([]int64, n), make([]int64, n), make([]bool, n)
	for i, held := range x.Return {
		first[i] = held.Messages[0].Seq
		if held.Done > 0 {
			through[i] = held.Messages[held.Done-1].Seq
		}
		survived[i] = held.Done > 0 || held.Failure != nil
		if held.Failure != nil {
			recordFailure(b, x.Holder, held)
		}
	}
	b.Queue(`DELETE FROM {schema}.inbox WHERE ctid = ANY(ARRAY(
		SELECT m.ctid FROM unnest($1::bytea[], $2::bigint[], $3::bigint[]) done(lane, first, through),
			LATERAL (SELECT ctid FROM {schema}.inbox WHERE lane = done.lane AND seq BETWEEN first AND through OFFSET 0) m))`,
		array(lanes), first, through)
	dropEmpty(b, lanes)
	// Even a holder whose hold has lapsed shows by its return that it did not die. A failover can
	// bring back messages before the holder's first, and done_through must not hide those.
	b.Queue(`UPDATE {schema}.inbox_lanes l SET
			crashes = CASE WHEN survived THEN 0 ELSE crashes END,
			excused = CASE WHEN survived THEN 0 ELSE excused END,
			careful = CASE WHEN survived THEN 0 ELSE careful END,
			singly = CASE WHEN survived THEN greatest(singly - 1, careful - 1, 0) ELSE singly END,
			done_through = CASE WHEN holder = $4 AND NOT EXISTS (SELECT `+inLane+` AND m.seq < first OFFSET 0)
				THEN greatest(done_through, through) ELSE done_through END,
			holder = nullif(holder, $4),
			held_until = CASE WHEN holder <> $4 THEN held_until END,
			due_at = CASE WHEN holder IS NULL OR holder = $4 THEN `+headDue+` END
		FROM unnest($1::bytea[], $2::bigint[], $3::boolean[], $5::bigint[]) done(lane, through, survived, first),
			LATERAL (SELECT ctid AS place FROM {schema}.inbox_lanes WHERE lane = done.lane OFFSET 0) found
		WHERE l.ctid = found.place`, array(lanes), through, survived, x.Holder, first)
}

// recordFailure also gives the message the id that its holder has left in it, if that is free.
func recordFailure(b *pg.Batch, holder string, held *Held) {
	m, f := held.Messages[held.Done], *held.Failure
	b.Queue(`UPDATE {schema}.inbox m SET attempts = $4, error = $5, reached = $6, failed_at = now(), due_at = `+dueAfterWait+`,
			event_id = CASE WHEN EXISTS (SELECT FROM {schema}.inbox o WHERE o.event_id = $7 AND o.consumer = m.consumer AND o.handler = m.handler)
				THEN event_id ELSE $7 END
		FROM (SELECT $8::bigint AS wait) w
		WHERE lane = $1 AND seq = $2 AND EXISTS (SELECT FROM {schema}.inbox_lanes WHERE lane = $1 AND holder = $3)`,
		held.Lane[:], m.Seq, holder, f.Attempts, reason(f), m.Reached, m.ID, waitMicros(f))
}

func (q Queue) renew(b *pg.Batch, x Exchange) {
	b.Queue(`UPDATE {schema}.inbox_lanes SET held_until = now() + $3::interval WHERE lane = ANY($1::bytea[]) AND holder = $2`,
		array(x.Keep), x.Holder, HoldFor)
	if len(x.Excuse) > 0 {
		b.Queue(`UPDATE {schema}.inbox_lanes SET crashes = greatest(crashes - 1, 0), excused = excused + 1
			WHERE lane = ANY($1::bytea[]) AND holder = $2`, array(x.Excuse), x.Holder)
	}
	b.Queue(`UPDATE {schema}.inbox_lanes l SET holder = NULL, held_until = NULL, due_at = `+headDue+`,
			crashes = crashes + 1, careful = CASE WHEN crashes + 1 >= $3 OR singly > 0 THEN $4 ELSE careful END
		WHERE lane = ANY(ARRAY(SELECT lane FROM {schema}.inbox_lanes
			WHERE held_until < now() AND consumer = $1 AND topic = $2 FOR UPDATE SKIP LOCKED))`,
		q.Name, q.Topic, suspectCrashes, maxRows)
}

const messageBytes = `length(headers) + coalesce(length(payload), 0)`

var onLastChance = `crashes >= ` + strconv.Itoa(FatalCrashes-1)

// take holds lanes that are due, and loads their first messages.
func (q Queue) take(b *pg.Batch, x Exchange, suspect bool, taken *[]*Held) {
	which, order, handler := `handler = $3`, ` ORDER BY due_at`, q.Handler
	if x.AnyHandler {
		which, order, handler = `NOT starts_with(handler, $3)`, ``, storeFirst
	}
	lanes, rows := x.Take, maxRows
	if suspect {
		lanes, rows, order = x.TakeSuspects, 1, ` ORDER BY `+onLastChance+`, due_at`
		if !x.LastChance {
			which += ` AND NOT ` + onLastChance
		}
	}
	var held *Held
	b.Queue(`WITH due AS (
			SELECT lane, done_through FROM {schema}.inbox_lanes
			WHERE consumer = $1 AND topic = $2 AND (careful > 0) = $4 AND due_at <= now() AND `+which+order+` LIMIT $5 FOR UPDATE SKIP LOCKED
		), heads AS (
			SELECT l.lane, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS before
			FROM due l, LATERAL (SELECT `+messageBytes+` AS bytes `+inLane+` ORDER BY seq LIMIT 1) head
		), taken AS (
			UPDATE {schema}.inbox_lanes SET holder = $6, held_until = now() + $7::interval, due_at = NULL
			WHERE lane = ANY(ARRAY(SELECT lane FROM heads WHERE before < $8::bigint))
			RETURNING lane, handler, crashes, done_through, singly, excused
		), each_lane AS (
			SELECT least($9::bigint, greatest($10::bigint, $11::bigint / greatest(count(*), 1))) AS rows,
				least($12::bigint, $8::bigint / greatest(count(*), 1)) AS bytes FROM taken
		) SELECT l.lane, l.handler, l.crashes, l.excused, seq, coalesce(due_at <= now(), false), event_id, attempts, vouched, reached,
			error IS NOT NULL, date_part('epoch', now() - stored_at), uuid, headers, payload
		FROM taken l, LATERAL (
			SELECT *, sum(`+messageBytes+`) OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
			`+inLane+` ORDER BY seq LIMIT CASE WHEN l.singly > 0 THEN 1 ELSE (SELECT rows FROM each_lane) END
		) m WHERE before IS NULL OR before < (SELECT bytes FROM each_lane) ORDER BY l.lane, seq`,
		q.Name, q.Topic, handler, suspect, lanes, x.Holder, HoldFor, x.TakeBytes, rows, minRows, takeRows, x.LaneBytes,
	).Each(func(row pg.Row) error {
		var lane, uuid, packed []byte
		var age float64
		var excused int
		var m Stored
		next := Held{Suspect: suspect}
		err := row.Scan(&lane, &next.Handler, &next.Crashes, &excused, &m.Seq, &m.Due, &m.ID, &m.Attempts, &m.KnownNew, &m.Reached,
			&m.Failed, &age, &uuid, &packed, &m.Payload)
		if err != nil {
			return err
		}
		m.UUID, m.Metadata, m.Age = string(uuid), headers.Unpack(packed), time.Duration(age*float64(time.Second))
		if held == nil || held.Lane != Lane(lane) {
			next.Lane, next.Excusable = Lane(lane), excused < maxExcused
			held = new(next)
			*taken = append(*taken, held)
		}
		held.Messages = append(held.Messages, m)
		return nil
	})
}

// Due says when a queue next has a lane to take or to free.
type Due struct {
	Handler, Topic string
	// Suspect says whether that lane is suspected of killing its holder's process.
	Suspect bool
	// In is not above zero if that is now.
	In time.Duration
}

// DueQueues returns the consumer's queues that have work ahead. It reads one index entry
// for each of them, however many handlers and stored messages there are.
func (c *Consumer) DueQueues(ctx context.Context) (due []Due, err error) {
	const firstLane = `SELECT topic, handler, careful > 0 AS suspect, due_at FROM {schema}.inbox_lanes
		WHERE consumer = $1 AND due_at IS NOT NULL`
	const inOrder = ` ORDER BY topic, handler, careful > 0, due_at LIMIT 1`
	b := c.Schema.Snapshot()
	b.Queue(`WITH RECURSIVE hop AS (
			(`+firstLane+inOrder+`)
			UNION ALL
			SELECT next.* FROM hop, LATERAL (`+firstLane+` AND (topic, handler, careful > 0, due_at) > (hop.topic, hop.handler, hop.suspect, 'infinity')`+inOrder+`) next
		) SELECT topic, handler, suspect, date_part('epoch', least(due_at, now() + interval '1 hour') - now()) FROM hop
		UNION SELECT topic, handler, false, 0 FROM {schema}.inbox_lanes WHERE held_until < now() AND consumer = $1`, c.Name,
	).Each(func(row pg.Row) error {
		var d Due
		var seconds float64
		err := row.Scan(&d.Topic, &d.Handler, &d.Suspect, &seconds)
		d.In = time.Duration(seconds * float64(time.Second))
		due = append(due, d)
		return err
	})
	err = b.Commit(ctx, c.DB)
	return due, err
}
