package steering_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

func TestARaisedRateIsNotHeldUpByAnInstanceThatHasYetToHearOfIt(t *testing.T) {
	r := newRig(t)
	broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	r.start(setup{sub: broker})
	r.until(totals, instances(1))
	require.NoError(t, r.SetRateLimit(t.Context(), totals, 0.001))
	r.awaitRows(`handler_instances WHERE convert_from(report, 'UTF8')::json ->> 'revision' = '1'`, 1)

	require.NoError(t, r.SetRateLimit(t.Context(), totals, 1000))
	require.NoError(t, broker.Publish(r.topic, r.events(1, time.Now())...))
	require.Zero(t, r.count("handlers WHERE rate_used_until > now() + interval '1 minute'"))
}

func TestAnUnfinishedReplaySkipsNothingInTheHandlersNextTopic(t *testing.T) {
	r := newRig(t)
	stop := r.start(setup{})
	r.publish(16)
	r.requireEffects(0)
	r.rewind(time.Time{})
	stop()
	// A replay from a time leaves such spans.
	r.Exec(t, `UPDATE {schema}.handler_replays SET spans = '{"0":{"From":1,"To":9},"1":{"From":1,"To":9},"2":{"From":1,"To":9},"3":{"From":1,"To":9}}'`)

	r.topic = testenv.Topic(t, 4)
	r.publish(16)
	r.start(setup{})
	r.requireCommitted(16)
	require.Equal(t, 16, r.count("effects"))
}
